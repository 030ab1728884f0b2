#include "actors/services/executor/frame.hpp"

#include "actors/core/scheduler/pool.hpp"
#include "actors/services/common/async_answer.hpp"

namespace troupe::detail {
namespace {

using Priority = Scheduler::Priority;

// In nanoseconds, as `Kernel::cost` estimates them.
constexpr double cheap_cost = 5'000;  // A cheaper step is not worth handing to another core.
constexpr double step_overhead = 20;
constexpr double block_overhead = 200;
constexpr double turn_budget = 200'000;
constexpr double long_piece_cost = 5'000'000;

/// Whether a thread that helps during a blocking call must leave `kernel` to another, as it does a
/// user's code. It could not return when its wait is over, as for Ctrl-C. Only a pool is sure to
/// have another thread.
bool is_too_long_for_callers(const Kernel& kernel, const Scheduler& scheduler) {
  return kernel.cost > long_piece_cost * static_cast<double>(kernel.pieces) && kernel.compute &&
         dynamic_cast<const Pool*>(&scheduler) != nullptr;
}

}  // namespace

Frame::Split::Split(OpActor& op, kernels::Index count, kernels::Index length, int lane_count,
                    double total_cost, BindMemory& memory)
    : pieces(count / length, lane_count, memory),
      chain_length(length),
      lanes(memory.array<Lane>(lane_count)),
      piece_cost(total_cost / static_cast<double>(count)) {
  for (int i = 0; i < lane_count; ++i) {
    lanes[i].op = &op;
    lanes[i].index = i;
  }
}

Frame::Frame(const Plan& plan, const Actor& owner, OpSemaphore* semaphore, DeviceActor* device,
             WorkQueue* queue)
    : owner_(owner),
      scheduler_(owner.scheduler()),
      tracer_(owner.host()->tracer),
      semaphore_(semaphore),
      device_(device),
      queue_(queue),
      watcher_(owner.watcher()),
      is_stepped_(scheduler_.is_stepped()),
      execution_(plan),
      blocks_(plan.blocks.size()) {
  next_block_.frame = commit_.frame = this;
  if (plan.commit_pieces > 0) {
    commit_.split = &commit_memory_.make<Split>(commit_, plan.commit_pieces, 1, plan.commit_lanes,
                                                plan.commit_cost, commit_memory_);
  }
}

Frame::~Frame() = default;

void Frame::make_actors(BlockActors& actors) {
  BindMemory& memory = workspace_->bind_memory();
  const std::span<const Step> steps = workspace_->bound().steps;
  const std::span ops = memory.array<OpActor>(steps.size());
  const std::span sources = memory.array<OpActor*>(steps.size());
  const std::span joins = memory.array<OpActor*>(steps.size());
  std::size_t source_count = 0;
  std::size_t join_count = 0;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const Step& step = steps[i];
    OpActor& op = ops[i];
    op.frame = this;
    op.step = &step;
    const std::span successors = memory.array<OpActor*>(step.successors.size());
    std::ranges::transform(step.successors, successors.begin(), [&](int at) { return &ops[at]; });
    op.successors = successors;
    op.cost = static_cast<float>(step.kernel.cost);
    if (step.direct.kernel != nullptr && semaphore_ == nullptr && watcher_ == nullptr &&
        op.cost < cheap_cost) {
      op.direct = step.direct;
      op.direct_slots = {step.binding.inputs[0], step.binding.inputs[1], step.binding.output};
      op.direct_count = static_cast<int>(step.binding.output_type->shape.size());
    }
    op.is_join = step.dependencies > 1;
    if (op.is_join) joins[join_count++] = &op;
    if (step.kernel.compute && step.kernel.pieces > 1) {
      op.split = &memory.make<Split>(op, step.kernel.pieces, step.kernel.chain_length, step.lanes,
                                     step.kernel.cost, memory);
    }
    if (is_too_long_for_callers(step.kernel, scheduler_)) {
      op.runs_user_code = true;
      for (Lane& lane : op.split != nullptr ? op.split->lanes : std::span<Lane>())
        lane.runs_user_code = true;
    }
    if (step.dependencies == 0) sources[source_count++] = &op;
  }
  for (OpActor& op : ops) {
    const OpActor* const next = op.successors.size() == 1 ? op.successors[0] : nullptr;
    if (next != nullptr && !next->is_join && next->direct.kernel != nullptr) op.next_direct = next;
  }
  actors = {workspace_->bindings(), sources.first(source_count), joins.first(join_count)};
}

bool Frame::next_block() noexcept {
  workspace_ = nullptr;
  if (control_->is_stopped()) return false;
  try {
    workspace_ = execution_.advance();
    if (workspace_ == nullptr) return false;
    BlockActors& actors = blocks_[execution_.block_in_progress()];
    if (actors.binding != workspace_->bindings()) make_actors(actors);
  } catch (...) {
    control_->fail(std::current_exception());
    return false;
  }
  runnables_.store(1, std::memory_order_relaxed);
  return true;
}

void Frame::add_sources(ReadyOps& ready) noexcept {
  const BlockActors& actors = blocks_[execution_.block_in_progress()];
  for (OpActor* op : actors.joins)
    op->missing.store(op->step->dependencies, std::memory_order_relaxed);
  for (OpActor* op : actors.sources) add(ready, *op);
}

[[gnu::always_inline]] inline bool Frame::drain(ReadyOps& ready) noexcept {
  while (ready.budget > 0 && (ready.cheap != nullptr || ready.heavy != nullptr)) fire_next(ready);
  // Submitting the top of the stack passes on the whole stack, through `next_ready`.
  if (ready.cheap != nullptr) submit(*ready.cheap, Priority::last);
  if (ready.heavy != nullptr) submit(*ready.heavy, Priority::last);
  return runnables_.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

/// Runs one runnable of the frame: first `begin(ready)`, and then the steps that become ready,
/// until the budget is spent. Any steps that are left go to the scheduler, so that other actors get
/// a turn. The runnable that ends a block goes on to the next.
template <class Begin>
void Frame::take_turn(Begin begin) noexcept {
  ReadyOps ready{.budget = is_stepped_ ? 0 : turn_budget};
  {
    const kernels::FlushDenormals flush;
    begin(ready);
    if (!drain(ready)) return;
  }
  while (workspace_ != nullptr && next_block()) {
    ready = {.budget = ready.budget - block_overhead};
    if (ready.budget <= 0) return enqueue(next_block_, Priority::last);
    const kernels::FlushDenormals flush;
    add_sources(ready);
    if (!drain(ready)) return;
  }
  then_->run();
}

void Frame::run_steps(RunControl& control, Runnable& then) noexcept {
  control_ = &control;
  then_ = &then;
  next_block() ? next_block_.run() : then.run();
}

void Frame::write_commit(Runnable& then) noexcept {
  then_ = &then;
  runnables_.store(1, std::memory_order_relaxed);
  take_turn([this](ReadyOps& ready) { start_lanes(ready, commit_); });
}

void Frame::NextBlock::run() noexcept {
  frame->take_turn([this](ReadyOps& ready) { frame->add_sources(ready); });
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
  enqueue(runnable, priority);
}

void Frame::enqueue(Runnable& runnable, Priority priority) noexcept {
  queue_ != nullptr ? queue_->submit(runnable, priority) : scheduler_.submit(runnable, priority);
}

[[gnu::always_inline]] inline void Frame::add(ReadyOps& ready, OpActor& op) noexcept {
  if (op.cost < cheap_cost && !is_stepped_) {
    op.next_ready = std::exchange(ready.cheap, &op);
    return;
  }
  op.next_ready = nullptr;
  if (queue_ != nullptr) {
    submit(op, Priority::next);  // The queue then finds another thread for the work behind it.
  } else if (ready.heavy == nullptr && !is_stepped_ && !op.runs_user_code) {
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
  void* const* const addresses = workspace_->addresses();
  const OpActor* next = &op;
  for (kernels::BinaryKernel next_kernel = op.direct.kernel;;) {
    const OpActor& current = *std::exchange(next, next->next_direct);
    const kernels::BinaryKernel kernel =
        std::exchange(next_kernel, next != nullptr ? next->direct.kernel : nullptr);
    const auto [first, second, result] = current.direct_slots;
    kernel({addresses[first], current.direct.first_repeats},
           {addresses[second], current.direct.second_repeats}, addresses[result],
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
  } else if (op.split != nullptr) {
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
  const std::span<Lane> lanes = op.split->lanes;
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
    if (lane.rest.size() == 0) {
      const kernels::Index chain = split.pieces.claim(thread);
      exhausted = chain < 0;
      if (exhausted) break;
      lane.rest = {chain * split.chain_length, (chain + 1) * split.chain_length};
    }
    const kernels::Index piece = lane.rest.begin++;
    if (op.step == nullptr) {
      tracer_.time_op(
          owner_, [] { return "commit"; }, [&] { execution_.variables().write_commit(piece); });
    } else if (control_->is_stopped()) {
      lane.rest = {};
    } else {
      compute(op, piece, lane.index);
    }
    if (lane.rest.size() == 0) ++done;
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
      step.kernel.start(workspace_->copy_inputs(step), AsyncResult(outcome));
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
    workspace_->set_output(*op.step, value);
  } catch (...) {
    if (!control_->is_stopped()) fail_run(*op.step->origin);
  }
  resume(op);
}

void Frame::start_segment(OpActor& op) noexcept {
  return_permit(op);
  try {
    const int segment = op.step->segment;
    const DevicePlan::Segment& planned = workspace_->bound().device->segments[segment];
    DeviceWorkspace::Demand demand = workspace_->device()->stage(segment);
    if (!planned.is_awaited) demand.may_block = device_->may_block(planned);
    using Kind = DeviceActor::Submit::Kind;
    DeviceActor::Submit work{
        .issue = [this, segment] { workspace_->device()->issue(segment, device_->pinned()); },
        .demand = demand,
        .kind = planned.is_awaited ? Kind::awaited : Kind::ordered,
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
    if (!control_->is_stopped()) workspace_->device()->unstage(op.step->segment);
  } catch (...) {
    control_->fail(std::current_exception());
  }
}

void Frame::resume(OpActor& op) noexcept {
  op.has_answer = true;
  op.next_ready = nullptr;
  if (queue_ != nullptr) return queue_->submit(op, Priority::parallel);
  // Once the op is submitted, the run can end and the runtime can be destroyed while this thread is
  // still inside `submit`. The shared pointer keeps the scheduler alive until then.
  scheduler_.shared_from_this()->submit(op, Priority::parallel);
}

void Frame::compute(const OpActor& op, kernels::Index piece, int lane) noexcept {
  try {
    tracer_.time_op(
        owner_, [&] { return op.step->name(); },
        [&] { workspace_->compute(*op.step, piece, lane); });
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
