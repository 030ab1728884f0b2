#include <troupe/testkit/stage.hpp>

#include <gtest/gtest.h>

#include <troupe/testkit/probe.hpp>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/runtime/runtime_state.hpp"
#include "actors/services/device/device_actor.hpp"
#include "actors/services/device/gpus.hpp"
#include "actors/testkit/reports.hpp"
#include "actors/testkit/simulated_gpu.hpp"
#include "actors/testkit/stage_parts.hpp"

namespace troupe {
namespace detail {
namespace {

bool never() { return false; }

/// Returns `options` with an event handler that also writes each event into the history.
RuntimeOptions with_annotated_events(RuntimeOptions options, StageState& state) {
  options.on_event = [&state, inner = std::move(options.on_event)](const TreeEvent& event) {
    constexpr std::array kinds{"restarted",   "failed",      "escalated",    "overdue",
                               "sink failed", "job stopped", "device failed"};
    auto lock = state.lock();
    state.history.annotate(
        fmt::format("{}: {}", kinds.at(static_cast<std::size_t>(event.kind)),
                    event.error ? Error::blame({}, event.error).message() : event.path));
    lock.unlock();
    if (inner) inner(event);
  };
  return options;
}

void guard_allocations(Ledger& memory, const std::shared_ptr<StageState>& state) {
  memory.set_guard([state](const std::string& scope, const TensorType& type) {
    const auto lock = state->lock();
    if (const FaultRule* rule = state->faults.trigger(FaultRule::Kind::fail_allocation, scope)) {
      state->history.annotate("fault: " + rule->text());
      fail(Errc::out_of_memory, "an injected fault refused {} in \"{}\"", type, scope);
    }
  });
}

SimulationOptions gpus_of(StageHost& host, const testkit::StageOptions& options) {
  const auto should_fail = [state = host.state().shared_from_this()](const std::string& device) {
    const auto lock = state->lock();
    const FaultRule* rule = state->faults.trigger(FaultRule::Kind::fail_gpu, device);
    if (rule != nullptr) state->history.annotate("fault: " + rule->text());
    return rule != nullptr;
  };
  const auto report = [&host](const std::string& mistake) { host.fail_test(mistake); };
  return {options.gpus, options.gpu_bytes, should_fail, report};
}

}  // namespace

StageParts::StageParts(const testkit::StageOptions& options, Schedule schedule,
                       std::function<void(const std::string&)> report)
    : host(std::make_shared<StageHost>(options, std::move(schedule))),
      // NOLINTNEXTLINE(modernize-make-unique): a runtime cannot be moved.
      runtime(new Runtime(
          RuntimeState::hosted(host, host, with_annotated_events(options.runtime, host->state())))),
      checks_leaks(options.check_leaks) {
  host->report = std::move(report);
  host->snapshot = [root = std::weak_ptr(RuntimeState::of(*runtime).root)] {
    const auto alive = root.lock();
    return alive ? alive->describe() : ActorSnapshot();
  };
  const std::shared_ptr<Host> actors = host_of(*runtime);
  guard_allocations(*actors->memory, host->state().shared_from_this());
  actors->component<Gpus>().driver_override = simulate_gpus(actors, gpus_of(*host, options));
}

void StageParts::finish(bool test_has_failed) {
  if (!runtime) return;
  StageState& state = host->state();
  state.faults.lift_all();
  const std::shared_ptr<Ledger> memory = host_of(*runtime)->memory;
  Leaks leaks;
  // After a failure, actors may refer to variables of the test that no longer exist. So they are
  // stopped without being run to idle first.
  if (!test_has_failed && !host->has_failed()) {
    host->settle();
    const ActorSnapshot tree = runtime->snapshot();
    const auto lock = state.lock();
    leaks.add_running(state, tree);
  }
  runtime.reset();
  host->settle();

  if (!test_has_failed && !host->has_failed()) {
    std::vector<LiveTensor> tensors = memory->tensors();
    auto lock = state.lock();
    for (const auto& [serial, watcher] : state.watchers) {
      if (watcher->kind() != "device") continue;
      std::ranges::move(static_cast<DeviceActor&>(watcher->actor()).ledger()->tensors(),
                        std::back_inserter(tensors));
    }
    leaks.add_after_shutdown(state, tensors);
    const bool is_repeatable = !state.was_used_by_another_thread;
    lock.unlock();
    if (!is_repeatable) {
      host->fail_test("Another thread has used the stage, so its schedule cannot be repeated.\n");
    } else if (checks_leaks && !leaks.text().empty()) {
      host->fail_test(leaks.text());
    }
  }
  host->retire();
}

void OutcomeState::complete(std::exception_ptr failure) {
  if (completed_at) host->fail_test("An operation has completed twice.\n");
  completed_at = host->now().time_since_epoch();
  error = std::move(failure);
}

void OutcomeState::await() {
  host->run_until([this] { return completed_at.has_value(); }, std::nullopt);
  if (error) std::rethrow_exception(error);
}

void fail_test(testkit::Stage& stage, const std::string& message) {
  StageHost& host = *StageParts::of(stage).host;
  if (!host.has_failed()) host.fail_test(message + '\n');
}

void abandon_test(testkit::Stage& stage, const std::string& message) {
  StageHost& host = *StageParts::of(stage).host;
  host.fail_test(message + '\n' + host.waits());
  throw Error(Errc::failed, message);
}

}  // namespace detail

namespace testkit {

using namespace detail;

Stage::Stage(std::unique_ptr<StageParts> parts)
    : parts_(std::move(parts)), faults_(*parts_->host), disk_(*parts_->host) {}

Stage::Stage(const StageOptions& options)
    : Stage(std::make_unique<StageParts>(options, Schedule{.seed = options.seed},
                                         [this, seed = options.seed](const std::string& message) {
                                           ADD_FAILURE() << message << history()
                                                         << "The stage's seed is " << seed << '.';
                                         })) {}

Stage::~Stage() {
  if (!parts_->runtime) return;  // A search has already called `finish`.
  const bool is_unwinding = std::uncaught_exceptions() > 0;
  parts_->finish(is_unwinding);
  FaultUse use;
  parts_->host->state().faults.note_use(use);
  if (const std::string unused = unused_faults(use);
      !unused.empty() && !is_unwinding && !parts_->host->has_failed())
    ADD_FAILURE() << unused;
}

Runtime& Stage::runtime() const noexcept { return *parts_->runtime; }

bool Stage::step() { return parts_->host->step(); }
void Stage::yield() { parts_->host->yield(); }
void Stage::run_until_idle() { parts_->host->run_until_idle(); }

void Stage::advance(std::chrono::nanoseconds duration) { std::ignore = run_until(never, duration); }

void Stage::run_until(const std::function<bool()>& condition) {
  parts_->host->run_until(condition, std::nullopt);
}

bool Stage::run_until(const std::function<bool()>& condition, std::chrono::nanoseconds timeout) {
  if (timeout.count() < 0) fail(Errc::invalid_argument, "a stage's time cannot go back");
  // `Time::max()` stands for no deadline, so the clock must never be moved there.
  const Clock::Time deadline = parts_->host->after(timeout);
  return parts_->host->run_until(
      condition, deadline == Clock::Time::max() ? std::nullopt : std::optional(deadline));
}

void Stage::stop_runtime() {
  RuntimeState::of(runtime()).root->stop_and_wait();
  parts_->host->settle();
}

Capture Stage::capture() const { return {parts_->host}; }

int Stage::choose(int count) {
  if (count < 1) fail(Errc::invalid_argument, "there is no number from 0 to below {}", count);
  const auto lock = parts_->host->state().lock();
  return static_cast<int>(parts_->host->state().chooser.below(count));
}

std::chrono::nanoseconds Stage::elapsed() const noexcept {
  return parts_->host->now().time_since_epoch();
}
std::int64_t Stage::steps() const noexcept { return parts_->host->state().history.steps(); }
std::uint64_t Stage::digest() const noexcept { return parts_->host->state().history.digest(); }
std::string Stage::history() const { return parts_->host->state().history.text(); }

}  // namespace testkit
}  // namespace troupe
