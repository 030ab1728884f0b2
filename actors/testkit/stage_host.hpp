#pragma once

#include <functional>
#include <memory>

#include <troupe/testkit/stage.hpp>

#include "actors/testkit/faulty_files.hpp"
#include "actors/testkit/stepper.hpp"

namespace troupe::detail {

/// The scheduler and the clock of a stage. It runs steps while the test waits, and detects when
/// that wait can never end.
class StageHost final : public Scheduler, public Clock {
 public:
  using Condition = std::function<bool()>;

  StageHost(const testkit::StageOptions& options, Schedule schedule);
  ~StageHost() override;

  static StageHost& of(const testkit::Disk& disk) { return disk.host_; }

  StageState& state() const { return *state_; }
  /// Throws if the stage uses the machine's disk.
  FaultyFiles& simulated_files();

  // These four throw if they are called from inside a step, or from another thread.
  bool step();
  void yield();
  void run_until_idle();
  /// Returns false when `deadline` has come and nothing can run.
  bool run_until(const Condition& is_done, std::optional<Time> deadline);

  /// Like `run_until_idle`, but does not throw, so that destructors can call it.
  void settle() noexcept;

  /// Fails the test. It also lifts all faults, so that the remaining actors can stop.
  void fail_test(const std::string& message);
  bool has_failed() const { return has_failed_; }
  /// Lists which actors wait for which.
  std::string waits();
  /// Called when the stage ends. From then on a runnable runs as soon as it is submitted, so that a
  /// call on a handle that outlives the stage still gets its error.
  void retire();

  // The stage sets these two.
  std::function<void(const std::string&)> report;
  std::function<ActorSnapshot()> snapshot;

  int concurrency() const noexcept override { return threads_; }
  void submit(Runnable& runnable, Priority priority) noexcept override;
  int current_thread() const noexcept override { return owns_current_thread() ? 0 : -1; }
  bool owns_current_thread() const noexcept override {
    return state_->is_on_own_thread() && stepper_.is_in_step();
  }
  void wait(Waiter& waiter) override;
  void run_blocking(ActionPtr action) override { stepper_.add_disk_runnable(std::move(action)); }
  FileSystem& files() override { return uses_real_files_ ? real_files() : files_; }
  boost::asio::any_io_executor socket_executor() override;
  bool is_stepped() const noexcept override { return true; }
  std::unique_ptr<Watcher> watch(Endpoint& actor, const char* kind) override {
    return std::make_unique<StageState::ActorWatcher>(state_, actor, kind);
  }

  Time now() const noexcept override { return stepper_.now(); }
  std::chrono::system_clock::time_point wall_time() const noexcept override;
  Timer set_timer(Time time, ActionPtr action) override {
    return stepper_.timers().add(time, std::move(action));
  }
  void cancel_timer(Timer timer) override { stepper_.timers().remove(timer); }

 private:
  enum class WaitResult : std::uint8_t { done, deadline, stuck, endless };

  void require_test_thread() const;
  WaitResult run(const Condition& is_done, std::optional<Time> deadline);
  /// Runs the handlers of real sockets and timers that are ready. Returns whether there were any.
  bool poll_sockets();
  /// Fails the test, and returns the error to end the wait with.
  std::exception_ptr fail_wait(WaitResult result);
  /// Fails the test, and forces the end of a blocking call that can never complete. `serial` is the
  /// call's key in `StageState::requests`.
  void abort_blocking_call(std::uint64_t serial, WaitResult result, const Condition& is_done);
  /// Makes the test's own thread compete with the ready steps, and returns when the schedule picks
  /// it.
  void resume_test(const MessageInfo& message);

  std::shared_ptr<StageState> state_;
  Stepper stepper_;
  FaultyFiles files_;
  int threads_;
  std::int64_t max_steps_;
  bool uses_real_files_;
  bool has_failed_ = false;
  bool is_retired_ = false;
  std::unique_ptr<boost::asio::io_context> sockets_;
};

}  // namespace troupe::detail
