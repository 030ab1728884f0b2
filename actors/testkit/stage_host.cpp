#include "actors/testkit/stage_host.hpp"

#include <boost/asio/io_context.hpp>

#include "actors/runtime/budget.hpp"
#include "actors/testkit/reports.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

StageHost::StageHost(const testkit::StageOptions& options, Schedule schedule)
    : state_(std::make_shared<StageState>(std::move(schedule), options.history)),
      stepper_(*state_, options.step_time),
      files_(state_->faults, state_->chooser, state_->history),
      threads_(
          thread_budget(options.runtime.threads == 0 ? 1 : options.runtime.threads, {}).threads),
      max_steps_(options.max_steps),
      uses_real_files_(options.real_files) {
  if (options.runtime.pool || options.runtime.executor || options.step_time.count() < 0 ||
      options.history < 0 || options.max_steps < 1) {
    fail(Errc::invalid_argument,
         "a stage takes no pool or executor, no negative step_time or history, and a max_steps of "
         "at least 1");
  }
}

StageHost::~StageHost() = default;

FaultyFiles& StageHost::simulated_files() {
  if (uses_real_files_)
    fail(Errc::invalid_argument, "a stage with real_files has no disk of its own");
  return files_;
}

boost::asio::any_io_executor StageHost::socket_executor() {
  const auto lock = state_->lock();
  if (!sockets_) sockets_ = std::make_unique<boost::asio::io_context>(1);
  return sockets_->get_executor();
}

std::chrono::system_clock::time_point StageHost::wall_time() const noexcept {
  constexpr std::chrono::seconds start(1'700'000'000);
  return std::chrono::system_clock::time_point(start + now().time_since_epoch());
}

void StageHost::submit(Runnable& runnable, Priority /*priority*/) noexcept {
  stepper_.add(runnable);
  if (!is_retired_ || !state_->is_on_own_thread() || stepper_.is_in_step()) return;
  const std::shared_ptr<Scheduler> self =
      shared_from_this();  // The runnable may drop the last actor.
  while (stepper_.step()) {
  }
}

void StageHost::retire() {
  is_retired_ = true;
  report = nullptr;
  snapshot = nullptr;
}

void StageHost::require_test_thread() const {
  const auto lock = state_->lock();
  if (!state_->is_on_own_thread())
    fail(Errc::would_deadlock, "only the thread that made a stage can wait on it");
  if (stepper_.is_in_step())
    fail(Errc::would_deadlock, "a stage cannot be run from one of its own actors");
}

bool StageHost::poll_sockets() {
  if (!sockets_) return false;
  std::size_t handlers = 1;
  stepper_.as_runtime([&] {
    sockets_->restart();
    try {
      handlers = sockets_->poll();
    } catch (...) {  // Report it as the real socket thread does.
      write_unheard(std::current_exception(), "a handler threw: ");
    }
  });
  return handlers > 0;
}

bool StageHost::step() {
  require_test_thread();
  return stepper_.step() || poll_sockets();
}

StageHost::WaitResult StageHost::run(const Condition& is_done, std::optional<Time> deadline) {
  for (std::int64_t steps = 0; !is_done();) {
    // With a `step_time`, the steps themselves can move the clock past the deadline.
    if (deadline && now() > *deadline) return WaitResult::deadline;
    if (stepper_.step() || poll_sockets()) {
      if (++steps > max_steps_) return WaitResult::endless;
      continue;
    }
    const Time next = stepper_.next_time();
    if (deadline && (next > *deadline || next == Time::max())) {
      if (now() == *deadline) return WaitResult::deadline;
      stepper_.move_to(*deadline);
    } else if (next == Time::max()) {
      return WaitResult::stuck;
    } else {
      stepper_.move_to(next);
    }
  }
  return WaitResult::done;
}

bool StageHost::run_until(const Condition& is_done, std::optional<Time> deadline) {
  require_test_thread();
  const WaitResult result = run(is_done, deadline);
  if (result == WaitResult::stuck || result == WaitResult::endless)
    std::rethrow_exception(fail_wait(result));
  return result == WaitResult::done;
}

void StageHost::run_until_idle() {
  for (std::int64_t steps = 0; step();) {
    if (++steps > max_steps_) std::rethrow_exception(fail_wait(WaitResult::endless));
  }
}

void StageHost::settle() noexcept {
  try {
    run_until_idle();
  } catch (const Error&) {  // The error has already failed the test.
  }
}

void StageHost::resume_test(const MessageInfo& message) {
  bool is_resumed = false;
  stepper_.add_test(message, is_resumed);
  // This loop ends, because every kind of schedule picks a ready step sooner or later.
  while (!is_resumed) stepper_.step();  // NOLINT(bugprone-infinite-loop): a step sets it.
}

void StageHost::yield() {
  require_test_thread();
  resume_test({.from = &state_->test, .description = "yield"});
}

void StageHost::wait(Waiter& waiter) {
  require_test_thread();
  auto lock = state_->lock();
  state_->test_will_block = true;
  const std::uint64_t serial = state_->serials + 1;
  lock.unlock();
  waiter.begin();

  const Condition is_done = [&] { return waiter.is_done(); };
  WaitResult result = run(is_done, std::nullopt);
  const auto is_destructor = [&] {
    return std::string_view(state_->requests.at(serial).operation) == destruction;
  };
  while (result == WaitResult::stuck && is_destructor() && stepper_.end_stalls())
    result = run(is_done, std::nullopt);
  if (result != WaitResult::done) abort_blocking_call(serial, result, is_done);

  // In a real runtime, other actors can run between the answer and the moment the caller wakes.
  lock.lock();
  const std::optional<MessageInfo> answer = std::exchange(state_->answer_to_test, std::nullopt);
  lock.unlock();
  if (answer) resume_test(*answer);
}

void StageHost::abort_blocking_call(std::uint64_t serial, WaitResult result,
                                    const Condition& is_done) {
  const std::exception_ptr error = fail_wait(result);
  auto lock = state_->lock();
  const auto open = state_->requests.find(serial);
  if (open == state_->requests.end()) return;
  StageState::Request& request = open->second;
  if (std::string_view(request.operation) != destruction) request.error_override = error;
  const StageState::Request copy = request;
  lock.unlock();
  // Try cancelling the request first, because the call then keeps its guarantees, such as that no
  // hook is still running when it returns. Only if that fails is it answered in the actor's place.
  copy.target->actor().withdraw(copy.id);
  if (run(is_done, std::nullopt) != WaitResult::done) copy.preempt(copy.error_override);
}

std::string StageHost::waits() {
  const ActorSnapshot tree = snapshot ? snapshot() : ActorSnapshot();
  const auto lock = state_->lock();
  return describe_waits(*state_, tree, stepper_.stalled());
}

std::exception_ptr StageHost::fail_wait(WaitResult result) {
  std::string headline =
      fmt::format("Livelock: {} steps have not ended the test's wait", max_steps_);
  if (result == WaitResult::stuck) {
    const ActorSnapshot tree = snapshot ? snapshot() : ActorSnapshot();
    const auto lock = state_->lock();
    headline =
        why_stuck(*state_, tree, !stepper_.stalled().empty(), sockets_ && !sockets_->stopped());
  }
  if (!has_failed_) fail_test(fmt::format("{}.\n{}", headline, waits()));
  return std::make_exception_ptr(Error(Errc::would_deadlock, headline));
}

void StageHost::fail_test(const std::string& message) {
  has_failed_ = true;
  if (report) report(message);
  const auto lock = state_->lock();
  state_->faults.lift_all();
  stepper_.keep_time_moving();
}

}  // namespace troupe::detail
