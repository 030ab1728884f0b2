#include "actors/services/arrays/array_engine.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "actors/services/arrays/scope_graph.hpp"

namespace troupe::detail {
namespace {

/// Answers with a copy of `contents` on the host.
void download(DeviceActor& device, Tensor contents, Reply<Tensor> reply) {
  try {
    Transfer transfer;
    Tensor copy = transfer.add(std::move(contents), *device.host()->memory, {"read"});
    // The copy is moved. Otherwise the device's thread could still hold it after the answer.
    device.transfer(std::move(transfer),
                    converting<void>(
                        reply, [copy = std::move(copy)](auto) mutable { return std::move(copy); }));
  } catch (...) {
    reply.fail(std::current_exception());
  }
}

/// `cause`, as an error that names `node`. A failed step has done that already, but a failed
/// allocation or device has not.
std::exception_ptr naming(const Node& node, const std::exception_ptr& cause) noexcept {
  if (!cause) return nullptr;
  return emergency::error_from([&] {
    const Error given = as_error(cause);
    const Error blamed = node.blame(cause);
    return given.subject() == blamed.subject() ? given : blamed;
  });
}

}  // namespace

void ArrayOp::run() noexcept { has_started ? engine.finish(*this) : engine.start(*this); }

Runnable::Label ArrayOp::label() const noexcept { return {&engine, "op"}; }

void ArrayOp::complete(std::exception_ptr failure, std::monostate /*nothing*/) noexcept {
  error = naming(*node, failure);
  engine.queue_.submit(*this, Scheduler::Priority::parallel);
}

ArrayEngine::ArrayEngine(Place place, int max_ops, std::shared_ptr<DeviceActor> device)
    : Service(std::move(place), "arrays", Role::server),
      max_ops_(max_ops),
      device_(std::move(device)),
      queue_(*this),
      frames_(*this, device_.get(), queue_) {}

void ArrayEngine::require_running() const {
  process().require_own();
  if (is_stopping_) fail(Errc::cancelled, "the runtime has stopped");
}

void ArrayEngine::add_details(ActorSnapshot& snapshot) const {
  if (const auto root = root_.lock()) snapshot.bytes = root->array_bytes();
  const std::lock_guard lock(mutex_);
  snapshot.mailbox += std::ssize(in_flight_);
  if (!queue_.is_idle()) {
    snapshot.state = ActorState::running;
  } else if (!in_flight_.empty()) {
    snapshot.waiting_for.emplace_back("an asynchronous op");
  }
}

ArrayOp& ArrayEngine::admit(std::unique_ptr<ArrayOp>& op, Lock& lock) {
  make_room(lock);
  require_running();
  op->sequence = ++last_sequence_;
  in_flight_.push_back(*op.release());
  return in_flight_.back();
}

void ArrayEngine::submit(std::unique_ptr<ArrayOp> op) {
  Lock lock(mutex_);
  ArrayOp& added = admit(op, lock);
  for (ArrayOperand& operand : added.operands) {
    if (!operand.contents || operand.contents->done) continue;
    operand.reader = &added;
    operand.next_waiting = std::exchange(operand.contents->waiting, &operand);
    ++added.missing;
  }
  if (added.missing == 0) queue_.push_back(added);
}

void ArrayEngine::upload(std::unique_ptr<ArrayOp> op, Transfer transfer) {
  Lock lock(mutex_);
  ArrayOp& added = admit(op, lock);
  lock.unlock();
  added.has_started = true;
  device_->transfer(std::move(transfer), Reply<void>(&added));
}

void ArrayEngine::make_room(Lock& lock) {
  while (in_flight_.size() >= max_ops_) {
    const bool may_block = !scheduler().owns_current_thread();
    if (!may_block && queue_.is_idle()) {
      fail(Errc::overloaded,
           "{} ops on arrays are waiting for asynchronous ops or a GPU. Await a read or a settle "
           "first",
           in_flight_.size());
    }
    lock.unlock();
    may_block ? wait_for_room() : queue_.help();
    lock.lock();
  }
}

void ArrayEngine::wait_for_room() {
  block<void>(*this, "room", [&](auto& reply) {
    Lock lock(mutex_);
    pending_waits_.push_back({0, std::move(reply)});
    answer_waits(lock);
  });
}

// Waking a blocked caller whenever one place is free would cost more than a small op does. So the
// caller sleeps until half the places are free, or until there is room and no op is ready.
bool ArrayEngine::has_ample_room() const {
  return in_flight_.size() <= max_ops_ / 2 || (in_flight_.size() < max_ops_ && queue_.is_empty());
}

void ArrayEngine::start(ArrayOp& op) noexcept {
  op.has_started = true;
  for (const ArrayOperand& operand : op.operands) {
    if (operand.contents && !op.error) op.error = operand.contents->error;
  }
  if (op.error) return finish(op);
  try {
    op.frame = &frames_.take();
  } catch (...) {
    op.error = naming(*op.node, std::current_exception());
    return finish(op);
  }
  op.frame->run(op);
}

void ArrayEngine::finish(ArrayOp& op) noexcept {
  const std::unique_ptr<ArrayOp> finished(&op);
  if (op.frame != nullptr) {
    op.error = naming(*op.node, op.frame->take_result(op.value));
    frames_.give_back(*op.frame);
  }
  // A reader must find the operands' memory freed, and a caller of `settle` the result's too, if
  // nothing else holds it. Freeing can run a user's code, so it happens outside the lock.
  op.operands.clear();
  op.node.reset();
  Contents& result = *op.result;
  result.error = std::move(op.error);
  result.value = std::move(op.value);
  if (result.error) result.value = {};

  Lock lock(mutex_);
  result.done = true;
  // Dependents go to the front of the queue. Running depth first frees operands early, and uses
  // them while they are still in the cache.
  for (ArrayOperand* next = std::exchange(result.waiting, nullptr); next != nullptr;) {
    ArrayOp& dependent = *std::exchange(next, next->next_waiting)->reader;
    if (--dependent.missing == 0) queue_.push_front(dependent);
  }
  emergency::Vector<Reply<Tensor>> readers;
  for (const RequestId id : std::exchange(result.readers, {})) {
    if (auto reader = readers_.extract(id)) readers.push_back(std::move(reader.mapped()));
  }
  lock.unlock();
  for (Reply<Tensor>& reply : readers) reply.answer(result.error, result.value);
  op.result.reset();

  lock.lock();
  in_flight_.erase(in_flight_.iterator_to(op));
  answer_waits(lock);
}

void ArrayEngine::answer_waits(Lock& lock) {
  emergency::Vector<Reply<void>> due;
  for (PendingWait& pending : pending_waits_) {
    if (pending.sequence == 0
            ? has_ample_room()
            : in_flight_.empty() || in_flight_.front().sequence > pending.sequence) {
      due.push_back(std::move(pending.reply));
    }
  }
  if (due.empty()) return;
  std::erase_if(pending_waits_, [](const PendingWait& pending) { return !pending.reply; });
  lock.unlock();
  for (Reply<void>& reply : due) reply.succeed();
  lock.lock();
}

void ArrayEngine::read(const std::shared_ptr<Contents>& contents, Reply<Tensor>& reply) {
  if (device_) {
    const RequestId id = reply.id();
    auto fetch = [device = device_, inner = std::move(reply)](std::exception_ptr error,
                                                              Tensor value) mutable {
      error ? inner.fail(std::move(error)) : download(*device, std::move(value), std::move(inner));
    };
    reply = make_reply<Tensor>(std::move(fetch), id);
  }
  Lock lock(mutex_);
  if (contents->done) {
    lock.unlock();
    reply.answer(contents->error, contents->value);
    return;
  }
  contents->readers.push_back(reply.id());
  readers_.emplace(contents->readers.back(), std::move(reply));
}

void ArrayEngine::settle(Reply<void>& reply) {
  Lock lock(mutex_);
  pending_waits_.push_back(
      // Before the first op this number is 0, which means a wait for room. That is answered at once
      // too.
      {last_sequence_, std::move(reply)});
  answer_waits(lock);
}

void ArrayEngine::withdraw(RequestId id) {
  // Destroying a reply cancels its request, so these two are declared to outlive the lock.
  Reply<void> pending;
  decltype(readers_)::node_type reader;
  const std::lock_guard lock(mutex_);
  reader = readers_.extract(id);
  const auto found =
      std::ranges::find(pending_waits_, id, [](const PendingWait& one) { return one.reply.id(); });
  if (found == pending_waits_.end()) return;
  pending = std::move(found->reply);
  pending_waits_.erase(found);
}

void ArrayEngine::stop(Reply<void> reply) {
  is_stopping_ = true;
  frames_.cancel_all();
  if (const auto root = root_.lock()) root->release_all_except({});
  settle(reply);
}

}  // namespace troupe::detail
