#include "actors/services/arrays/array_engine.hpp"

#include "actors/services/arrays/scope_graph.hpp"
#include "actors/services/common/async_answer.hpp"

namespace troupe::detail {
namespace {

// In nanoseconds, as `Kernel::cost` estimates them.
constexpr double piece_overhead = 500;
constexpr double turn_budget = 400'000;

}  // namespace

/// A runnable that computes ready ops. After `turn_budget` it queues itself again, so that other
/// actors get the thread.
class ArrayEngine::Runner final : public Runnable, public emergency::Allocated<Runner> {
 public:
  explicit Runner(std::shared_ptr<ArrayEngine> engine) : engine_(std::move(engine)) {}

  void run() noexcept override {
    Lock lock(engine_->mutex_);
    // On a test stage, a budget of 1 makes each turn run exactly one piece.
    for (double budget = engine_->scheduler().is_stepped() ? 1 : turn_budget;
         !engine_->ready_.empty(); budget -= engine_->run_piece(lock)) {
      if (budget > 0) continue;
      lock.unlock();
      engine_->scheduler().shared_from_this()->submit(*this, Scheduler::Priority::last);
      return;
    }
    --engine_->runners_;
    lock.unlock();
    delete this;
  }

  Label label() const noexcept override { return {engine_.get(), "op"}; }

 private:
  std::shared_ptr<ArrayEngine> engine_;
};

void ArrayEngine::require_running() const {
  process().require_own();
  if (stop_source_.stop_requested()) fail(Errc::cancelled, "the runtime has stopped");
}

void ArrayEngine::add_details(ActorSnapshot& snapshot) const {
  if (const auto root = root_.lock()) snapshot.bytes = root->array_bytes();
  const std::lock_guard lock(mutex_);
  snapshot.mailbox += std::ssize(in_flight_);
  if (computing_ > 0 || !ready_.empty()) {
    snapshot.state = ActorState::running;
  } else if (!in_flight_.empty()) {
    snapshot.waiting_for.emplace_back("an asynchronous op");
  }
}

void ArrayEngine::submit(std::unique_ptr<ArrayOp> op) {
  Lock lock(mutex_);
  make_room(lock);
  require_running();
  op->sequence = ++last_sequence_;
  ArrayOp& added =
      *in_flight_.emplace_hint(in_flight_.end(), last_sequence_, std::move(op))->second;
  for (const auto& operand : added.operands()) {
    if (operand->done) continue;
    operand->dependents.push_back(&added);
    ++added.missing;
  }
  if (added.missing > 0) return;
  ready_.push_back(&added);
  add_runner_if_needed();
}

void ArrayEngine::make_room(Lock& lock) {
  while (in_flight_.size() >= max_ops_) {
    if (!scheduler().owns_current_thread()) {
      lock.unlock();
      block<void>(*this, "room", [&](auto& reply) {
        Lock inner(mutex_);
        pending_waits_.push_back({0, std::move(reply)});
        answer_waits(inner);
      });
      lock.lock();
    } else if (!ready_.empty()) {
      run_piece(lock);
      // This caller may now return, so a runner must take the ops that became ready.
      add_runner_if_needed();
    } else if (computing_ > 0) {
      piece_done_.wait(lock);  // This blocks only until another thread ends one piece of a kernel.
    } else {
      fail(Errc::overloaded,
           "{} ops on arrays are waiting for asynchronous ops or a GPU. Await a read or a settle "
           "first",
           in_flight_.size());
    }
  }
}

// Waking a blocked caller whenever one place is free would cost more than a small op does. So the
// caller sleeps until half the places are free, or until there is room and no op is ready.
bool ArrayEngine::has_ample_room() const {
  return in_flight_.size() <= max_ops_ / 2 || (in_flight_.size() < max_ops_ && ready_.empty());
}

void ArrayEngine::add_runner_if_needed() {
  // A runner that is not computing is about to take a ready op, so no new one is needed.
  if (ready_.empty() || runners_ > computing_ || runners_ >= scheduler().concurrency()) return;
  ++runners_;
  scheduler().submit(*new Runner(shared(*this)), Scheduler::Priority::parallel);
}

double ArrayEngine::run_piece(Lock& lock) {
  ArrayOp& op = *ready_.front();
  const std::int64_t piece = op.claimed++;
  if (piece == 0) op.pieces = op.begin(stop_source_.stop_requested(), watcher());
  if (op.claimed >= op.pieces) ready_.pop_front();
  const double cost = op.kernel().cost / static_cast<double>(op.pieces);
  const bool starts_async = piece == 0 && op.is_asynchronous();
  ++computing_;
  if (cost > 10 * piece_overhead)
    add_runner_if_needed();  // Cheaper work is not worth waking a thread for.
  lock.unlock();
  std::exception_ptr error;
  host()->tracer.time_op(
      *this, [&] { return std::string(op.node().kind_name()); },
      [&] {
        if (starts_async) {
          start_async(op);
        } else {
          error = op.compute(piece);
        }
      });
  lock.lock();
  if (error) op.note_failure(error);
  // An asynchronous op counts two events: its `start` has returned, and it has answered.
  if (++op.finished == (starts_async ? 2 : op.pieces)) finish(op, lock);
  --computing_;
  piece_done_.notify_all();
  return cost + piece_overhead;
}

void ArrayEngine::start_async(ArrayOp& op) {
  const auto deliver = [self = shared(*this), &op](const std::exception_ptr& error, Tensor value) {
    Lock lock(self->mutex_);
    op.take_answer(error, std::move(value));
    if (++op.finished < 2) return;
    ++self->computing_;
    self->finish(op, lock);
    --self->computing_;
    self->add_runner_if_needed();
    self->piece_done_.notify_all();
  };
  std::shared_ptr<AsyncAnswer> answer;
  try {
    answer = std::make_shared<AsyncAnswer>(stop_source_.get_token(), deliver);
  } catch (const std::bad_alloc&) {
    return deliver(std::current_exception(), {});
  }
  op.start(AsyncResult(std::move(answer)));
}

void ArrayEngine::finish(ArrayOp& op, Lock& lock) {
  const std::uint64_t sequence = op.sequence;
  std::shared_ptr<Contents> result = std::move(op.result);
  op.end(*result);
  // Dependents go to the front of the list. Running depth first frees operands early, and uses them
  // while they are still in the cache.
  for (ArrayOp* dependent : std::views::reverse(std::exchange(result->dependents, {}))) {
    if (--dependent->missing == 0) ready_.push_front(dependent);
  }
  emergency::Vector<Reply<Tensor>> readers;
  for (const RequestId id : std::exchange(result->readers, {})) {
    if (auto reader = readers_.extract(id)) readers.push_back(std::move(reader.mapped()));
  }
  std::unique_ptr<ArrayOp> finished = std::move(in_flight_.at(sequence));
  lock.unlock();
  finished.reset();
  for (Reply<Tensor>& reply : readers) reply.answer(result->error, result->value);
  result.reset();
  lock.lock();
  in_flight_.erase(sequence);
  answer_waits(lock);
}

void ArrayEngine::answer_waits(Lock& lock) {
  emergency::Vector<Reply<void>> due;
  for (PendingWait& pending : pending_waits_) {
    if (pending.sequence == 0
            ? has_ample_room()
            : in_flight_.empty() || in_flight_.begin()->first > pending.sequence) {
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
  stop_source_.request_stop();
  if (const auto root = root_.lock()) root->release_all_except({});
  settle(reply);
}

}  // namespace troupe::detail
