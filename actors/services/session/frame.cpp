#include "actors/services/session/frame.hpp"

#include "actors/services/common/async_answer.hpp"

namespace troupe::detail {
namespace {

using Priority = Scheduler::Priority;

// In nanoseconds, as `Kernel::cost` estimates them.
constexpr double cheap_cost = 5'000;  // A cheaper step is not worth handing to another core.
constexpr double step_overhead = 20;
constexpr double turn_budget = 200'000;

}  // namespace

Frame::Split::Split(OpActor& op, kernels::Index count, int lane_count, double total_cost)
    : pieces(count, lane_count),
      lanes(lane_count),
      piece_cost(total_cost / static_cast<double>(count)) {
  for (int i = 0; i < lane_count; ++i) {
    lanes[i].op = &op;
    lanes[i].index = i;
  }
}

Frame::Frame(const Plan& plan, const Actor& owner, OpSemaphore* semaphore, DeviceActor* device)
    : owner_(owner),
      scheduler_(owner.scheduler()),
      tracer_(owner.host()->tracer),
      semaphore_(semaphore),
      device_(device),
      watcher_(owner.watcher()),
      is_stepped_(scheduler_.is_stepped()),
      workspace_(plan),
      ops_(plan.steps.size()) {
  for (const Step& step : plan.steps) {
    for (const int index : step.successors) successors_.push_back(&ops_[index]);
  }
  std::span<OpActor* const> later_successors = successors_;
  for (std::size_t i = 0; i < ops_.size(); ++i) {
    const Step& step = plan.steps[i];
    OpActor& op = ops_[i];
    op.frame = this;
    op.step = &step;
    op.successors = later_successors.first(step.successors.size());
    later_successors = later_successors.subspan(step.successors.size());
    op.cost = static_cast<float>(step.kernel.cost);
    if (step.direct.kernel != nullptr && semaphore_ == nullptr && watcher_ == nullptr &&
        op.cost < cheap_cost) {
      op.direct = step.direct;
      op.direct_slots = {step.binding.inputs[0], step.binding.inputs[1], step.binding.output};
      op.direct_count = static_cast<int>(step.binding.output_type.shape.size());
    }
    op.is_join = step.dependencies > 1;
    if (op.is_join) joins_.push_back(&op);
    if (step.kernel.compute && step.kernel.pieces > 1) {
      op.split = std::make_unique<Split>(op, step.kernel.pieces, step.lanes, step.kernel.cost);
    }
    if (step.dependencies == 0) sources_.push_back(&op);
  }
  for (OpActor& op : ops_) {
    const OpActor* const next = op.successors.size() == 1 ? op.successors[0] : nullptr;
    if (next != nullptr && !next->is_join && next->direct.kernel != nullptr) op.next_direct = next;
  }
  commit_.frame = this;
  if (plan.commit_pieces > 0) {
    commit_.split =
        std::make_unique<Split>(commit_, plan.commit_pieces, plan.commit_lanes, plan.commit_cost);
  }
}

Frame::~Frame() = default;

/// Runs one runnable of the frame: first `begin(ready)`, and then the steps that become ready,
/// until the budget is spent. Any steps that are left go to the scheduler, so that other actors get
/// a turn.
template <class Begin>
void Frame::take_turn(Begin begin) noexcept {
  ReadyOps ready{.budget = is_stepped_ ? 0 : turn_budget};
  {
    const kernels::FlushDenormals flush;
    begin(ready);
    while (ready.budget > 0 && (ready.cheap != nullptr || ready.heavy != nullptr)) fire_next(ready);
  }
  // Submitting the top of the stack passes on the whole stack, through `next_ready`.
  if (ready.cheap != nullptr) submit(*ready.cheap, Priority::last);
  if (ready.heavy != nullptr) submit(*ready.heavy, Priority::last);
  if (runnables_.fetch_sub(1, std::memory_order_acq_rel) == 1) then_->run();
}

void Frame::run_steps(RunControl& control, Runnable& then) noexcept {
  control_ = &control;
  then_ = &then;
  runnables_.store(1, std::memory_order_relaxed);
  for (OpActor* op : joins_) op->missing.store(op->step->dependencies, std::memory_order_relaxed);
  take_turn([this](ReadyOps& ready) {
    for (OpActor* op : sources_) add(ready, *op);
  });
}

void Frame::write_commit(Runnable& then) noexcept {
  then_ = &then;
  runnables_.store(1, std::memory_order_relaxed);
  take_turn([this](ReadyOps& ready) { start_lanes(ready, commit_); });
}

void Frame::OpActor::run() noexcept {
  frame->take_turn([this](ReadyOps& ready) {
    ready.cheap = next_ready;
    if (std::exchange(has_answer, false)) {
      if (step->segment >= 0) frame->end_segment(*this);
      frame->finish(ready, *this);
    } else {
      frame->fire(ready, *this);
    }
  });
}

void Frame::Lane::run() noexcept {
  op->frame->take_turn([this](ReadyOps& ready) { op->frame->work_lane(ready, *this); });
}

void Frame::submit(Runnable& runnable, Priority priority) noexcept {
  runnables_.fetch_add(1, std::memory_order_relaxed);
  scheduler_.submit(runnable, priority);
}

[[gnu::always_inline]] inline void Frame::add(ReadyOps& ready, OpActor& op) noexcept {
  if (op.cost < cheap_cost && !is_stepped_) {
    op.next_ready = std::exchange(ready.cheap, &op);
    return;
  }
  op.next_ready = nullptr;
  if (ready.heavy == nullptr && !is_stepped_) {
    ready.heavy = &op;
  } else {
    submit(op, Priority::parallel);
  }
}

[[gnu::always_inline]] inline void Frame::notify_successors(ReadyOps& ready,
                                                            const OpActor& op) noexcept {
  for (OpActor* successor : op.successors) {
    // If only one operand is missing, it is this one, and no other thread can race with it. So a
    // plain load saves the atomic decrement.
    if (!successor->is_join || successor->missing.load(std::memory_order_acquire) == 1 ||
        successor->missing.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      add(ready, *successor);
    }
  }
}

[[gnu::always_inline]] inline void Frame::fire_next(ReadyOps& ready) noexcept {
  OpActor& op = ready.cheap != nullptr ? *std::exchange(ready.cheap, ready.cheap->next_ready)
                                       : *std::exchange(ready.heavy, nullptr);
  if (op.direct.kernel == nullptr || control_->is_stopped() || tracer_.is_on()) {
    fire(ready, op);
    return;
  }
  // This is the fast path for a chain of cheap elementwise ops. Each kernel's address is loaded one
  // op ahead, so that the CPU can correct a mispredicted call without waiting for memory.
  auto budget = static_cast<int>(ready.budget);
  const OpActor* next = &op;
  for (kernels::BinaryKernel next_kernel = op.direct.kernel;;) {
    const OpActor& current = *std::exchange(next, next->next_direct);
    const kernels::BinaryKernel kernel =
        std::exchange(next_kernel, next != nullptr ? next->direct.kernel : nullptr);
    const auto [first, second, result] = current.direct_slots;
    kernel({workspace_.address(first), current.direct.first_repeats},
           {workspace_.address(second), current.direct.second_repeats}, workspace_.address(result),
           current.direct_count);
    budget -= static_cast<int>(current.cost) + static_cast<int>(step_overhead);
    if (next != nullptr && budget > 0) continue;
    ready.budget = budget;
    return notify_successors(ready, current);
  }
}

void Frame::fire(ReadyOps& ready, OpActor& op) noexcept {
  if (control_->is_stopped()) {
    return_permit(op);
    return;
  }
  if (semaphore_ != nullptr && !std::exchange(op.has_permit, true)) {
    op.next_ready = nullptr;
    runnables_.fetch_add(1, std::memory_order_relaxed);
    if (!semaphore_->acquire(op)) return;
    runnables_.fetch_sub(1, std::memory_order_relaxed);
  }
  const Kernel& kernel = op.step->kernel;
  if (watcher_ != nullptr && !may_start(*op.step)) {
    return_permit(op);
  } else if (op.split) {
    start_lanes(ready, op);
  } else if (kernel.compute) {
    compute(op, 0, 0);
    ready.budget -= kernel.cost + step_overhead;
    finish(ready, op);
  } else if (op.step->segment >= 0) {
    start_segment(op);
  } else {
    start_async(op);
  }
}

bool Frame::may_start(const Step& step) noexcept {
  const Node* node = step.origin;
  try {
    watcher_->before_op(*node);
    for (const Node* follower : step.followers) watcher_->before_op(*(node = follower));
    return true;
  } catch (...) {
    fail_run(*node);
    return false;
  }
}

void Frame::fail_run(const Node& node) noexcept {
  control_->fail(emergency::error_from([&] { return node.blame(std::current_exception()); }));
}

void Frame::start_lanes(ReadyOps& ready, OpActor& op) noexcept {
  std::vector<Lane>& lanes = op.split->lanes;
  op.split->pieces.reset();
  for (std::size_t i = 1; i < lanes.size(); ++i) submit(lanes[i], Priority::parallel);
  work_lane(ready, lanes[0]);
}

void Frame::work_lane(ReadyOps& ready, Lane& lane) noexcept {
  OpActor& op = *lane.op;
  Split& split = *op.split;
  const int thread = std::max(0, scheduler_.current_thread());
  kernels::Index done = 0;
  bool exhausted = false;
  do {
    const kernels::Index piece = split.pieces.claim(thread);
    exhausted = piece < 0;
    if (exhausted) break;
    if (op.step == nullptr) {
      tracer_.time_op(owner_, [] { return "commit"; }, [&] { workspace_.write_commit(piece); });
    } else if (!control_->is_stopped()) {
      compute(op, piece, lane.index);
    }
    ++done;
    ready.budget -= split.piece_cost + step_overhead;
  } while (ready.budget > 0);

  if (split.pieces.finish(done)) {
    if (op.step != nullptr) finish(ready, op);
  } else if (!exhausted) {
    submit(lane, Priority::last);
  }
}

void Frame::start_async(OpActor& op) noexcept {
  const Step& step = *op.step;
  // Once the op has started, another thread can finish it at any time. So this function takes over
  // the permit and returns it, instead of leaving that to `finish`.
  const bool has_permit = std::exchange(op.has_permit, false);
  // Declared outside the `try`. Otherwise an exception would destroy it first, and the run would
  // fail with "dropped its result" instead of the real error.
  std::shared_ptr<AsyncAnswer> outcome;
  try {
    runnables_.fetch_add(1, std::memory_order_relaxed);
    outcome = std::make_shared<AsyncAnswer>(
        control_->stop_token(), [this, &op](const std::exception_ptr& error, const Tensor& value) {
          take_answer(op, error, value);
        });
    if (!control_->is_stopped())
      step.kernel.start(workspace_.copy_inputs(step), AsyncResult(outcome));
  } catch (...) {
    if (!outcome) runnables_.fetch_sub(1, std::memory_order_relaxed);
    fail_run(*step.origin);
  }
  if (has_permit) semaphore_->release();
}

void Frame::take_answer(OpActor& op, const std::exception_ptr& error,
                        const Tensor& value) noexcept {
  try {
    if (error) std::rethrow_exception(error);
    workspace_.set_output(*op.step, value);
  } catch (...) {
    if (!control_->is_stopped()) fail_run(*op.step->origin);
  }
  resume(op);
}

void Frame::start_segment(OpActor& op) noexcept {
  return_permit(op);
  try {
    const int segment = op.step->segment;
    DeviceActor::Submit work{
        .issue = [this, segment] { workspace_.device().issue(segment, device_->pinned()); },
        .demand = workspace_.device().stage(segment),
        .control = control_,
        .reply = make_reply<void>([this, &op](std::exception_ptr error, auto) {
          if (error) control_->fail(std::move(error));
          resume(op);
        })};
    runnables_.fetch_add(1, std::memory_order_relaxed);
    hand_over(*device_, std::move(work));
  } catch (...) {
    fail_run(*op.step->origin);
  }
}

void Frame::end_segment(const OpActor& op) noexcept {
  try {
    if (!control_->is_stopped()) workspace_.device().unstage(op.step->segment);
  } catch (...) {
    control_->fail(std::current_exception());
  }
}

void Frame::resume(OpActor& op) noexcept {
  op.has_answer = true;
  op.next_ready = nullptr;
  // Once the op is submitted, the run can end and the runtime can be destroyed while this thread is
  // still inside `submit`. The shared pointer keeps the scheduler alive until then.
  scheduler_.shared_from_this()->submit(op, Priority::parallel);
}

void Frame::compute(const OpActor& op, kernels::Index piece, int lane) noexcept {
  try {
    tracer_.time_op(
        owner_, [&] { return op.step->name(); },
        [&] { workspace_.compute(*op.step, piece, lane); });
  } catch (...) {
    fail_run(*op.step->origin);
  }
}

void Frame::finish(ReadyOps& ready, OpActor& op) noexcept {
  return_permit(op);
  notify_successors(ready, op);
}

void Frame::return_permit(OpActor& op) noexcept {
  if (semaphore_ != nullptr && std::exchange(op.has_permit, false)) semaphore_->release();
}

}  // namespace troupe::detail
