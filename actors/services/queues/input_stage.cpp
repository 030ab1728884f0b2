#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/services/queues/input_stage_state.hpp"
#include "actors/services/queues/queue_service.hpp"
#include "actors/services/queues/step.hpp"

namespace troupe {
namespace detail {
namespace {

using Step = std::shared_ptr<const PipelineStep>;

/// A pass number is only a label and a seed, so one that grows too large may wrap around to 0.
std::int64_t wrapping_product(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::int64_t>((a * b) % (std::uint64_t{1} << 62U));
}

/// The body of a step's worker. If the step itself fails, the error is thrown, and the supervisor
/// closes `context.out` with it. The failure of an earlier step is passed on by closing that queue
/// here.
Task<> run_step(Worker self, Step step, StepContext context) {
  struct CloseInput {
    const StepContext& context;
    ~CloseInput() {
      if (context.in) context.in->close();  // This ends the earlier steps.
    }
  };
  const CloseInput close_input{context};
  std::exception_ptr upstream_failure;
  std::exception_ptr closed_error;
  try {
    co_await step->run(self, context);
  } catch (const StepContext::Interrupted& interrupted) {
    upstream_failure = interrupted.upstream_failure;
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;
    closed_error = std::current_exception();
  }
  // A user's source pushes to the queue directly, so it gets `Errc::closed` when the later steps
  // have ended. That is a normal end. If the output is still open, the error came from some other
  // queue, and is a failure.
  if (closed_error) {
    const bool is_output_open = co_await context.is_output_open();
    if (is_output_open) std::rethrow_exception(closed_error);
  }
  context.out.close(upstream_failure);
}

}  // namespace

InputStageState::InputStageState(const Parent& parent, std::string name, const Pipeline& pipeline)
    : parent_(parent),
      name_(std::move(name)),
      pipeline_(pipeline.expanded()),
      idle_(parent, {.name = name_}) {
  idle_.close(std::make_exception_ptr(
      make_error(Errc::cancelled, "the stage \"{}\" is not started", name_)));
  QueueService::of(idle_).dismiss();
}

void InputStageState::start(std::optional<std::int64_t> pass) {
  if (pass.value_or(0) < 0) fail(Errc::invalid_argument, "a pass cannot be {}", *pass);
  // Destroying a run can block, so `old` is declared first and outlives the lock.
  std::optional<Run> old;
  const std::lock_guard lock(mutex_);
  if (!pass && run_ && run_->paused) {
    set_paused(false);
    return;
  }
  old.swap(run_);
  if (old) old->steps.request_stop();
  pass_ = pass.value_or(pass_ + 1);
  run_ = launch_steps();
}

void InputStageState::pause() {
  const std::lock_guard lock(mutex_);
  if (run_) set_paused(true);
}

void InputStageState::stop(Reply<void>& reply) {
  std::unique_lock lock(mutex_);
  std::optional<Run> old = std::exchange(run_, std::nullopt);
  lock.unlock();
  if (!old) {
    reply.succeed();
    return;
  }
  // Destroying a run could block the caller. So the reply keeps the run, and destroys it on a
  // thread of the runtime, where that does not block.
  const std::shared_ptr<SupervisorActor> steps = SupervisorActor::of(old->steps);
  steps->stop(
      converting<void>(reply, [run = std::move(old)](std::monostate done) { return done; }));
}

void InputStageState::share(int rank, int ranks) {
  const std::lock_guard lock(mutex_);
  rank_ = rank;
  ranks_ = ranks;
}

std::string InputStageState::describe() const {
  std::string text;
  for (Step step = pipeline_.last_; step; step = step->previous)
    text = fmt::format("{}({}){}{}", step->name, step->settings, text.empty() ? "" : ".", text);
  return text;
}

Queue InputStageState::output() const {
  const std::lock_guard lock(mutex_);
  return run_ ? run_->queues.back() : idle_;
}

std::shared_ptr<Endpoint> InputStageState::endpoint() const { return SupervisorActor::of(parent_); }

void InputStageState::set_paused(bool paused) {
  run_->paused = paused;
  for (const Queue& queue : run_->queues) set_queue_paused(queue, paused);
}

InputStageState::Run InputStageState::launch_steps() const {
  // The steps from last to first, each with the number of passes that it must make.
  std::vector<std::pair<Step, std::optional<std::int64_t>>> steps;
  std::optional<std::int64_t> passes = 1;
  const PipelineStep* divider = nullptr;
  for (Step step = (ranks_ > 1 ? pipeline_.divisible() : pipeline_).last_; step;
       step = step->previous) {
    if (divider == nullptr && step->divides) divider = step.get();
    steps.emplace_back(step, passes);
    if (passes && (!step->repeats || __builtin_mul_overflow(*passes, *step->repeats, &*passes)))
      passes.reset();
  }

  Run run{{}, SupervisorActor::start_owned(parent_, {.name = name_})};
  const auto ledger =
      std::make_shared<Ledger>(SupervisorActor::of(parent_)->host()->memory, run.steps.path());
  const Tensor boundary = scalar(false);
  std::map<std::string, int> uses;
  for (const auto& [step, step_passes] : std::views::reverse(steps)) {
    const int use = ++uses[step->name];
    const std::string name = use == 1 ? step->name : fmt::format("{}-{}", step->name, use);
    const StepContext context{
        run.queues.empty() ? std::nullopt : std::optional(run.queues.back()),
        Queue(run.steps, {.capacity = step->capacity, .name = name + "-output"}),
        boundary,
        wrapping_product(pass_, step_passes.value_or(1)),
        step_passes,
        ledger,
        step.get() == divider ? rank_ : 0,
        step.get() == divider ? ranks_ : 1};
    run.queues.push_back(context.out);
    // A restart would repeat records, so a failure goes to the consumer instead.
    run.steps.start(name,
                    [shared = step, context](Worker self) {
                      return run_step(std::move(self), shared, context);
                    },
                    {.restart = Restart::temporary, .outputs = {context.out}});
  }
  return run;
}

}  // namespace detail

using namespace detail;

InputStage::InputStage(const Parent& parent, std::string name, const Pipeline& pipeline)
    : state_(std::make_shared<InputStageState>(parent, std::move(name), pipeline)) {}

void InputStage::start() const { state_->start(std::nullopt); }
void InputStage::start(std::int64_t pass) const { state_->start(pass); }
void InputStage::pause() const { state_->pause(); }
void InputStage::start_stop(Reply<void>& reply) const { state_->stop(reply); }
Queue InputStage::output() const { return state_->output(); }
std::shared_ptr<Endpoint> InputStage::endpoint() const { return state_->endpoint(); }

void InputStage::stop() const {
  block<void>(*endpoint(), "stop", [&](auto& reply) { start_stop(reply); });
}

}  // namespace troupe
