#include "actors/services/arrays/op_frame.hpp"

#include "actors/core/scheduler/emergency_containers.hpp"

namespace troupe::detail {

OpFrame::OpFrame(const Actor& owner, DeviceActor* device, WorkQueue& queue)
    : host_ledger_(device != nullptr ? owner.host()->memory.get() : nullptr),
      plan_(owner.host()->isa, owner.scheduler().concurrency()),
      frame_(plan_.plan(), owner, nullptr, device, &queue) {}

void OpFrame::run(ArrayOp& op) noexcept {
  try {
    registers_ = frame_.execution().registers(op.operands.size() + 1);
    for (std::size_t i = 0; const ArrayOperand& operand : op.operands) {
      Register& target = registers_[i++];
      if (operand.contents) target.hold(operand.contents->value);
      target.type = operand.type;
    }
    Ledger& on_host = host_ledger_ != nullptr ? *host_ledger_ : op.ledger;
    plan_.assign(*op.node, op.call, registers_, on_host, op.ledger);
    frame_.execution().start({}, memory_.emplace(&on_host, op.ledger));
  } catch (...) {
    control.fail(std::current_exception());
  }
  frame_.run_steps(control, op);
}

std::exception_ptr OpFrame::take_result(Tensor& value) noexcept {
  Execution& execution = frame_.execution();
  std::exception_ptr error = control.error();
  try {
    if (!error) value = execution.fetch(0);
  } catch (...) {
    error = std::current_exception();
  }
  execution.release();
  execution.unbind();
  for (Register& used : std::exchange(registers_, {})) used.release();
  memory_.reset();
  return error;
}

OpFrame& OpFramePool::take() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    auto fresh = std::make_unique<OpFrame>(owner_, device_, queue_);
    lock.lock();
    idle_.push_front(*fresh.release());
  }
  lent_.splice(lent_.begin(), idle_, idle_.begin());
  OpFrame& frame = lent_.front();
  if (is_cancelled_) frame.control.mark(cancelled_error());
  return frame;
}

void OpFramePool::give_back(OpFrame& frame) noexcept {
  // An op that waits for an answer keeps its frame, so far more may be lent than there are threads.
  constexpr std::size_t most_idle = 64;
  std::unique_ptr<OpFrame> surplus;  // Declared first, so that it is freed outside the lock.
  const std::lock_guard lock(mutex_);
  lent_.erase(lent_.iterator_to(frame));
  if (idle_.size() >= most_idle) return surplus.reset(&frame);
  frame.control.reset();
  idle_.push_front(frame);
}

void OpFramePool::cancel_all() {
  emergency::Vector<std::stop_source> sources;
  std::unique_lock lock(mutex_);
  is_cancelled_ = true;
  for (OpFrame& frame : lent_) sources.push_back(frame.control.mark(cancelled_error()));
  lock.unlock();
  for (std::stop_source& source : sources) source.request_stop();
}

}  // namespace troupe::detail
