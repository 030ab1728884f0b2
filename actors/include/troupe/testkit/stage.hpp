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
  std::uint64_t seed = 0;  ///< The seed of the schedule. A search uses it for its first schedule.
  /// A stage starts no thread, so `runtime.threads` only says into how many parallel jobs a large
  /// op is split. It is 1 by default. `runtime.pool` and `runtime.executor` must not be set.
  RuntimeOptions runtime{};
  /// The virtual time that each step takes. If it is 0, time advances only when nothing can run.
  std::chrono::nanoseconds step_time{};
  /// To catch livelocks, the test fails when one of its calls has run more than this many steps.
  std::int64_t max_steps = 1'000'000;
  std::int64_t history = 24;  ///< How many of the last steps a failure shows.
  /// Uses the machine's disk instead of the simulated `Disk`. Disk faults cannot be injected then.
  bool real_files = false;
  /// On a stage, `Device::cuda(n)` is simulated. These give the number of GPUs and the memory of
  /// each.
  int gpus = 1;
  std::int64_t gpu_bytes = std::int64_t{1} << 30;
  /// Fails the test if anything is left when the stage ends: see `~Stage`.
  bool check_leaks = true;
};

/// A deterministic runtime for tests. It runs on the test's own thread, in virtual time, one step
/// at a time, in an order that a seed decides. A step is one message, one op, one job of the file
/// thread, or one command of a GPU.
///
/// Steps run only inside the calls below, and inside the runtime's blocking calls, such as
/// `Queue::pop`, which run the stage until they have their answer. If such a call can never end, it
/// fails the test with a list of which actors wait for which, and throws `Errc::would_deadlock`.
/// Use a stage only on the thread that made it.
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

  /// Runs one step. Returns false if no step is ready at the current virtual time.
  bool step();
  /// Runs steps until none is ready at the current virtual time.
  void run_until_idle();
  /// Runs as many steps as the schedule chooses, as if the test's thread had been preempted.
  void yield();
  /// Advances virtual time by `duration`, and runs every step that becomes ready on the way.
  void advance(std::chrono::nanoseconds duration);
  /// Runs steps and advances time until `condition` holds. The condition is checked between steps.
  void run_until(const std::function<bool()>& condition);
  /// Like `run_until` above, but gives up and returns false after `timeout` of virtual time.
  [[nodiscard]] bool run_until(const std::function<bool()>& condition,
                               std::chrono::nanoseconds timeout);
  /// Stops the runtime as its destructor would, but keeps the `Runtime` object alive.
  void stop_runtime();

  /// Returns a completion token. An `async_` call that is given this token starts at once, and
  /// returns an `Outcome`.
  detail::Capture capture() const;
  /// Returns a number from 0 to `count - 1`. The schedule chooses it, so a search varies it and a
  /// replay repeats it.
  int choose(int count);

  /// Virtual time since the stage was made.
  std::chrono::nanoseconds elapsed() const noexcept;
  /// How many steps have run.
  std::int64_t steps() const noexcept;
  /// A hash of the time, the sender, the receiver and the kind of message of every step so far.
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
