#include "actors/testkit/reports.hpp"

#include <algorithm>
#include <ranges>

#include "actors/core/supervision/worker.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

using Actors = std::map<std::string_view, const ActorSnapshot*>;

void flatten(const ActorSnapshot& tree, Actors& actors) {
  for (const ActorSnapshot& child : tree.children) {
    actors.emplace(child.path, &child);
    flatten(child, actors);
  }
}

Actors by_path(const ActorSnapshot& tree) {
  Actors actors;
  flatten(tree, actors);
  return actors;
}

std::string shown(const ActorName& name) {
  return name.text[0] == '(' ? name.text : '"' + name.text + '"';
}

std::string indented(const std::vector<std::string>& lines) {
  constexpr std::size_t most = 40;
  std::string text;
  for (const std::string& line : lines | std::views::take(most)) text += "  " + line + '\n';
  if (lines.size() > most) text += fmt::format("  and {} more\n", lines.size() - most);
  return text;
}

/// Returns a line for each actor that waits for something outside the stage.
std::vector<std::string> waits_outside(const StageState& state, const Actors& actors,
                                       bool is_idle) {
  std::set<std::string_view> callers;
  for (const auto& [serial, request] : state.requests) callers.insert(request.caller->text);
  std::vector<std::string> lines;
  for (const auto& [path, actor] : actors) {
    const bool has_ops =
        (actor->kind == "session" && is_idle && actor->state != ActorState::idle) ||
        (actor->kind == "arrays" && !actor->waiting_for.empty());
    if (has_ops && !callers.contains(path) && !callers.contains(state.handler.text)) {
      lines.push_back(fmt::format("\"{}\" waits for an asynchronous op to answer", path));
    } else if (std::ranges::count(actor->waiting_for, outside_the_runtime) > 0) {
      lines.push_back(fmt::format("\"{}\" waits for {}", path, outside_the_runtime));
    }
  }
  return lines;
}

/// Names the callers that have made other kinds of request to the same actor, since one of them
/// could have ended the wait. For a pop that is stuck, these are the callers that have pushed.
std::string other_users(const StageState& state, const StageState::Request& request) {
  constexpr int most = 6;
  std::string text;
  int count = 0;
  for (auto known = state.past_requests.lower_bound({request.target_name->number, 0, ""});
       known != state.past_requests.end() && std::get<0>(*known) == request.target_name->number;
       ++known) {
    const auto& [target, caller, operation] = *known;
    if (operation == request.operation) continue;
    if (++count > most) return text + " and others";
    text += fmt::format("{} {} ({})", count == 1 ? ". It has been used by" : ",",
                        shown(*state.names[caller]), operation);
  }
  return text;
}

}  // namespace

std::string why_stuck(const StageState& state, const ActorSnapshot& tree, bool has_stalls,
                      bool has_socket_work) {
  if (has_stalls) return "Stalled: nothing can run but actors that a fault holds up";
  if (has_socket_work || state.was_used_by_another_thread ||
      !waits_outside(state, by_path(tree), true).empty()) {
    return "Waiting outside the stage: only a real socket, a real timer or another thread could "
           "end "
           "the test's wait. Use async_sleep for time, and a Probe for a peer";
  }
  return "Deadlock: nothing can run, and no timer is set";
}

std::string describe_waits(const StageState& state, const ActorSnapshot& tree,
                           const std::vector<const ActorName*>& stalled) {
  const Actors actors = by_path(tree);
  std::vector<std::string> lines = waits_outside(state, actors, stalled.empty());
  for (const ActorName* name : stalled) lines.push_back(shown(*name) + " is stalled");
  for (const auto& [serial, request] : state.requests) {
    std::string line = fmt::format("{} {} {} on {}", shown(*request.caller),
                                   request.is_awaited ? "waits for" : "has asked for",
                                   request.operation, shown(*request.target_name));
    if (const auto target = actors.find(request.target_name->text);
        target != actors.end() && !target->second->waiting_for.empty())
      line += ", which waits for " + target->second->waiting_for[0];
    lines.push_back(line + other_users(state, request));
  }
  return indented(lines);
}

void Leaks::add_actor(std::string_view kind, const std::string& path) {
  constexpr std::array kinds_of_runtime{"arrays", "caf",      "clock", "cluster",
                                        "device", "receiver", "stream"};
  if (path.empty() || std::ranges::count(kinds_of_runtime, kind) > 0) return;
  std::string line = fmt::format("{} \"{}\"", kind, path);
  if (actors_.insert(line).second) lines_.push_back(std::move(line));
}

void Leaks::add_running(const StageState& state, const ActorSnapshot& tree) {
  for (const auto& [path, actor] : by_path(tree)) add_actor(actor->kind, actor->path);
  for (const auto& [serial, request] : state.requests) {
    lines_.push_back(fmt::format("unanswered {} on {}, from {}", request.operation,
                                 shown(*request.target_name), shown(*request.caller)));
  }
}

void Leaks::add_after_shutdown(const StageState& state, const std::vector<LiveTensor>& tensors) {
  for (const auto& [serial, watcher] : state.watchers)
    add_actor(watcher->kind(), watcher->actor().path());
  for (const LiveTensor& tensor : tensors)
    lines_.push_back(
        fmt::format("tensor {} from {}, in \"{}\"", tensor.type, tensor.origin, tensor.scope));
  if (lines_.empty() && !state.watchers.empty())
    lines_.emplace_back(
        "a handle to the runtime's own actors: an Array, a MemoryScope or a Parent");
}

std::string Leaks::text() const {
  return lines_.empty() ? "" : "Leaked: these have outlived the test.\n" + indented(lines_);
}

}  // namespace troupe::detail
