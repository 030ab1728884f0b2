#include <array>
#include <map>
#include <sstream>

#include "actors/core/scheduler/threads.hpp"
#include "actors/jobs/rl/gym_description.hpp"
#include "actors/net/message.hpp"
#include "actors/runtime/budget.hpp"
#include "actors/testkit/chooser.hpp"
#include "tests/fuzz/target.hpp"

// The small parsers. The first byte is a letter that chooses one.
namespace troupe::fuzz {
namespace {

/// Parts end with a NUL: mountinfo, cgroup, a quota, a period, and then NAME=VALUE lines.
void read_machine(std::string_view text) {
  std::istringstream parts{std::string(text)};
  const auto next = [&] {
    std::string part;
    std::getline(parts, part, '\0');
    return part;
  };
  const std::string mounts = next();
  if (mounts.find("..") != std::string::npos) return;  // It would lead out of the pretend root.
  const auto root = file_with(mounts, "machine/proc/self/mountinfo").parent_path() / "../..";
  file_with(next(), "machine/proc/self/cgroup");
  const std::string quota = next();
  file_with(quota, "machine/g/a/cpu.max");
  file_with(quota, "machine/g/cpu.cfs_quota_us");
  file_with(next(), "machine/g/cpu.cfs_period_us");
  std::map<std::string, std::string> variables;
  for (std::string name; std::getline(parts, name, '=');) std::getline(parts, variables[name]);
  const detail::ThreadBudget budget =
      detail::thread_budget(0, {64, root, [&](const char* name) { return variables[name]; }});
  check(budget.threads >= 1 && budget.threads <= detail::max_threads && !budget.source.empty(),
        "a budget is in range, and has a source");
}

void read_head(std::string_view head) {
  const auto place = [](const detail::Message& /*message*/, const TensorType& type) {
    if (type.bytes() > 4096) throw Error(Errc::out_of_memory, "there is no room for it");
    return Tensor::full(type, 0);
  };
  std::vector<Tensor> bodies;
  const std::string once = detail::encode_head(detail::decode_head(head, place, bodies), bodies);
  check(detail::encode_head(detail::decode_head(once, place, bodies), bodies) == once,
        "a message arrives as it was sent");
}

void read_schedule(std::string_view text) {
  const std::optional<detail::Schedule> schedule = detail::Schedule::parse(text);
  if (!schedule) throw Error(Errc::invalid_argument, "it is no schedule");
  check(detail::Schedule::parse(schedule->text()).value().text() == schedule->text(),
        "a schedule reads back");
  detail::Chooser chooser(*schedule);
  const std::array actors{0, 2, 1};
  for (int step = 0; step < 4; ++step)
    check(chooser.pick_actor(actors) < 3 && chooser.below(5) < 5, "a choice is one of the options");
}

void read_message(std::string_view bytes) {
  if (bytes.empty()) return;
  switch (const std::string_view rest = bytes.substr(1); bytes[0]) {
    case 'b': read_machine(rest); break;
    case 'c': read_head(rest); break;
    case 'f': detail::frame_described_by(rest); break;
    case 'g': detail::spaces_described_by(rest); break;
    case 'i': detail::infos_described_by(rest); break;
    case 'r': read_schedule(rest); break;
    default: break;
  }
}

const Target messages_target("messages", read_message);

}  // namespace
}  // namespace troupe::fuzz
