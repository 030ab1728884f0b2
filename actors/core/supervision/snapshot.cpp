#include <troupe/snapshot.hpp>

#include <fmt/core.h>

namespace troupe {
namespace {

void append(std::string& text, const ActorSnapshot& actor, std::size_t depth) {
  text.append(2 * depth, ' ');
  text += actor.path.empty() ? actor.kind : fmt::format("{} \"{}\"", actor.kind, actor.path);
  text += fmt::format(": {}", to_string(actor.state));
  for (std::size_t i = 0; i < actor.waiting_for.size(); ++i) {
    text += i > 0 ? " and " : actor.state == ActorState::waiting ? " for " : ", waiting for ";
    text += actor.waiting_for[i];
  }
  if (actor.mailbox > 0) text += fmt::format(", mailbox {}", actor.mailbox);
  if (actor.restarts > 0) text += fmt::format(", restarts {}", actor.restarts);
  if (actor.bytes > 0) text += fmt::format(", {} bytes", actor.bytes);
  text += '\n';
  for (const ActorSnapshot& child : actor.children) append(text, child, depth + 1);
}

}  // namespace

std::string_view to_string(ActorState state) {
  switch (state) {
    case ActorState::idle: return "idle";
    case ActorState::running: return "running";
    case ActorState::waiting: return "waiting";
    case ActorState::restarting: return "restarting";
    case ActorState::stopping: break;
  }
  return "stopping";
}

const ActorSnapshot* ActorSnapshot::find(std::string_view wanted) const {
  if (path == wanted) return this;
  for (const ActorSnapshot& child : children) {
    if (const ActorSnapshot* found = child.find(wanted)) return found;
  }
  return nullptr;
}

std::string to_string(const ActorSnapshot& snapshot) {
  std::string text;
  append(text, snapshot, 0);
  return text;
}

}  // namespace troupe
