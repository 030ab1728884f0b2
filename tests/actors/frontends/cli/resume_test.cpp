#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstring>

#include "tests/actors/frontends/cli/program.hpp"

namespace troupe::test {
namespace {

class ResumingCommand : public WithSmallData {
 protected:
  /// Runs `command` to its end, and then again. Returns how often the second run opened the
  /// checkpoint. That run has no step left to take, so it opens the file only to resume.
  int opens_of_checkpoint(const Words& command, const char* steps_key) const {
    const int step = troupe_json(command)[steps_key];
    const std::filesystem::path file =
        scratch / "logs/checkpoints" / ("step-" + std::to_string(step) + ".safetensors");
    const int events = ::inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    // The kernel merges equal events that follow each other, so the closes keep the opens apart.
    EXPECT_GE(::inotify_add_watch(events, file.c_str(), IN_OPEN | IN_CLOSE), 0);
    EXPECT_EQ(troupe_json(command)["resumed_from_step"], step);
    int opens = 0;
    // An event of a watched file has no name, so each has the size of the struct.
    for (std::array<std::byte, sizeof(inotify_event)> bytes{};
         ::read(events, bytes.data(), bytes.size()) > 0;) {
      std::uint32_t mask = 0;
      std::memcpy(&mask, &bytes[offsetof(inotify_event, mask)], sizeof(mask));
      if ((mask & IN_OPEN) != 0) ++opens;
    }
    ::close(events);
    return opens;
  }
};

TEST_F(ResumingCommand, TrainReadsItsCheckpointOnce) {
  EXPECT_EQ(opens_of_checkpoint(train() + Words{"--epochs", "1"}, "steps"), 1);
}

TEST_F(ResumingCommand, RlReadsItsCheckpointOnce) {
  const Words command{"rl", "--logdir", scratch / "logs", "--steps", "1", "--epochs", "1"};
  EXPECT_EQ(opens_of_checkpoint(command, "env_steps"), 1);
}

}  // namespace
}  // namespace troupe::test
