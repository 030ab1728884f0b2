#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <troupe/runtime.hpp>
#include <troupe/testkit/faults.hpp>
#include <troupe/testkit/outcome.hpp>

namespace troupe::detail {
struct StageParts;
}

namespace troupe::testkit {

struct StageOptions {
  std::uint64_t seed = 0;  ///< In a search, that of the first schedule.
  /// `threads` is only how many lanes a heavy op is cut into, and is 1 by default. There can be no
  /// `pool` and no `executor`.
  RuntimeOptions runtime;
  /// Virtual time that each step takes. With none, time moves only while nothing can run.
  std::chrono::nanoseconds step_time{};
  /// A call that has run this many steps fails the test.
  std::int64_t max_steps = 1'000'000;
  std::int64_t history = 24;  ///< How many steps a failure shows.
  /// Uses the machine's disk, which takes no faults, in place of a `Disk`.
  bool real_files = false;
  /// On a stage, `Device::cuda(n)` is simulated. These are how many there are, and each one's
  /// memory.
  int gpus = 1;
  std::int64_t gpu_bytes = std::int64_t{1} << 30;
  bool check_leaks = true;  ///< Fails the test for what is left when the stage ends.
};

/// A runtime that runs on the test's own thread, one step at a time, in an order that a seed
/// decides and in virtual time. A step is one message, one op, one job of the file thread, or one
/// command of a GPU.
///
/// Nothing runs except in the calls below, and in the runtime's blocking calls, which run the stage
/// until they are answered. If one of them can never end, it fails the test with who waits for
/// whom, and throws `Errc::would_deadlock`. It is for the thread that made it.
class Stage {
 public:
  explicit Stage(const StageOptions& options = {});
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  /// Fails the test for each actor, tensor and unanswered request that is left.
  ~Stage();

  Runtime& runtime() const noexcept;
  const Faults& faults() const noexcept { return faults_; }
  const Disk& disk() const noexcept { return disk_; }

  /// Runs one step. Returns false if nothing can run before time moves.
  bool step();
  /// Runs steps until none can run before time moves.
  void run_until_idle();
  /// Runs as many steps as the schedule chooses, as if the test's thread had been put aside.
  void yield();
  /// Runs all that falls within `duration` from now.
  void advance(std::chrono::nanoseconds duration);
  /// Runs, and moves time, until `condition` holds. It is checked between steps.
  void run_until(const std::function<bool()>& condition);
  /// The same, but returns false once `timeout` has passed.
  [[nodiscard]] bool run_until(const std::function<bool()>& condition,
                               std::chrono::nanoseconds timeout);
  /// Does what the runtime's destructor does, and leaves the object.
  void stop_runtime();

  /// A completion token. The call starts at once, and returns an `Outcome`.
  detail::Capture capture() const;
  /// A number below `count`, which is part of the schedule.
  int choose(int count);

  /// Virtual time since the stage was made.
  std::chrono::nanoseconds elapsed() const noexcept;
  /// How many have run.
  std::int64_t steps() const noexcept;
  /// A hash of every step so far: its time, its actors and its kind of message.
  std::uint64_t digest() const noexcept;
  /// The last steps, as a failure shows them.
  std::string history() const;

 private:
  friend detail::StageParts;
  explicit Stage(std::unique_ptr<detail::StageParts> parts);

  std::unique_ptr<detail::StageParts> parts_;
  Faults faults_;
  Disk disk_;
};

}  // namespace troupe::testkit
