#include <troupe/queue.hpp>

#include "actors/core/actor/wait_queue.hpp"
#include "actors/services/queues/queue_service.hpp"
#include "actors/services/queues/record_store.hpp"

namespace troupe {
namespace {

using namespace detail;

struct SetPaused {
  bool paused;
};

/// A queue that this rank holds. A push or a pop that cannot be served waits in `pushes_` or
/// `pops_`, and `serve_all` tries those again after every change.
class QueueActor final : public QueueService {
 public:
  QueueActor(Place place, const QueueOptions& options)
      : QueueService(std::move(place), "queue", Role::server),
        capacity_(options.capacity),
        min_after_pop_(options.min_after_pop),
        store_(options) {
    if (min_after_pop_ < 0 || capacity_ <= min_after_pop_)
      fail(Errc::invalid_argument,
           "a queue's capacity must be at least 1, and over its min_after_pop, which cannot be "
           "negative");
  }

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  void submit(Push push) override {
    if (std::holds_alternative<Record>(push.load)) return hand_over(*this, std::move(push));
    send(*this, std::move(push));
  }
  void submit(Pop pop) override {
    if (pop.reply.one) return hand_over(*this, std::move(pop));
    send(*this, std::move(pop));
  }
  void submit(Close close) override { send(*this, std::move(close)); }

  void on(Push& push) {
    require_fit(std::ssize(push.records()));
    for (const Record& record : push.records()) store_.check(record);
    if (pushes_.is_empty() && can_serve(push)) {
      serve(push);
      serve_all();
      return;
    }
    const Clock::Time deadline = push.deadline;
    waiting_bytes_ += push.bytes();
    pushes_.add(std::move(push));
    serve_all();
    pushes_.expire_newest_at(*this, deadline);
  }

  void on(Pop& pop) {
    if (pop.most < 1) fail(Errc::invalid_argument, "a pop must ask for at least one record");
    require_fit(pop.most);
    if (pops_.is_empty() && can_serve(pop)) {
      serve(pop);
      serve_all();
      return;
    }
    const Clock::Time deadline = pop.deadline;
    pops_.add(std::move(pop));
    serve_all();
    pops_.expire_newest_at(*this, deadline);
  }

  void on(Close& close) {
    if (push_error_) return;
    push_error_ = emergency::error_from(
        [&] { return make_error(Errc::closed, "the queue \"{}\" is closed", path()); });
    pop_error_ = close.error ? close.error : push_error_;
    serve_all();
  }

  void on(SetPaused& message) {
    paused_ = message.paused && !stopped_;
    serve_all();
  }

  void on(Withdraw& message) { fail_waiting(message.id, cancelled_error()); }

  void on(Expire& message) {
    fail_waiting(message.id, emergency::error_from([&] {
                   return make_error(Errc::deadline_exceeded,
                                     "the queue \"{}\" held {} of {} records at the deadline",
                                     path(), store_.size(), capacity_);
                 }));
  }

  void on(Stop& message) {
    // A consumer must not mistake a stop for the end of its input, so later pops are cancelled.
    // There are two exceptions, in which pops keep the error of an earlier close: the queue was
    // closed with a producer's failure, or it was closed normally and has no record left to lose.
    if (!pop_error_ || (pop_error_ == push_error_ && store_.size() > 0))
      pop_error_ = cancelled_error();
    push_error_ = cancelled_error();
    stopped_ = true;
    paused_ = false;
    store_.clear();
    serve_all();
    message.reply.succeed();
  }

 private:
  void add_details(ActorSnapshot& snapshot) const override {
    snapshot.bytes = bytes_.load(std::memory_order_relaxed);
    if (const char* reason = wait_reason_.load(std::memory_order_relaxed))
      snapshot.waiting_for.emplace_back(reason);
  }

  void require_fit(std::int64_t count) const {
    if (count <= capacity_ - min_after_pop_) return;
    fail(Errc::invalid_argument, "the queue \"{}\" can move at most {} records at once, not {}",
         path(), capacity_ - min_after_pop_, count);
  }

  void fail_waiting(RequestId id, const std::exception_ptr& error) {
    if (std::optional<Pop> pop = pops_.take(id)) pop->reply.fail(error);
    if (std::optional<Push> push = pushes_.take(id)) {
      waiting_bytes_ -= push->bytes();
      push->reply.fail(error);
    }
    serve_all();
  }

  void serve_all() {
    while (true) {
      if (!pushes_.is_empty() && can_serve(pushes_.front())) {
        Push push = pushes_.take_front();
        waiting_bytes_ -= push.bytes();
        serve(push);
      } else if (!pops_.is_empty() && can_serve(pops_.front())) {
        Pop pop = pops_.take_front();
        serve(pop);
      } else {
        break;
      }
    }
    update_snapshot();
  }

  void update_snapshot() {
    bytes_.store(store_.bytes() + waiting_bytes_, std::memory_order_relaxed);
    wait_reason_.store(wait_reason(), std::memory_order_relaxed);
  }

  const char* wait_reason() const {
    if (!pops_.is_empty()) return paused_ ? "its stage to start" : "records";
    return pushes_.is_empty() ? nullptr : "room";
  }

  bool is_starved(const Pop& pop) const { return store_.size() < pop.most + min_after_pop_; }

  bool can_serve(Push& push) {
    // The last condition prevents a deadlock. With a capacity of 4 and 2 records held, a push of 3
    // and a pop of 3 would wait for each other. So the push may exceed the capacity, and the
    // waiting pop at once brings the queue back within it.
    return push_error_ || store_.size() + std::ssize(push.records()) <= capacity_ ||
           (!pops_.is_empty() && !paused_ && is_starved(pops_.front()));
  }

  bool can_serve(const Pop& pop) const { return !paused_ && (pop_error_ || !is_starved(pop)); }

  void serve(Push& push) {
    if (!push_error_) {
      for (Record& record : push.records()) store_.put(std::move(record));
    }
    update_snapshot();
    push.reply.answer(push_error_, {});
  }

  void serve(Pop& pop) {
    if (store_.size() < pop.least) {
      update_snapshot();
      pop.reply.fail(pop_error_);
      return;
    }
    std::vector<Record> records(pop.reply.many ? std::min(pop.most, store_.size()) : 0);
    for (Record& record : records) record = store_.take();
    Record record = pop.reply.one ? store_.take() : Record();
    update_snapshot();
    pop.reply.one.succeed(std::move(record));
    pop.reply.many.succeed(std::move(records));
  }

  std::int64_t capacity_;
  std::int64_t min_after_pop_;
  RecordStore store_;
  WaitQueue<Push> pushes_{clock()};
  WaitQueue<Pop> pops_{clock()};
  std::int64_t waiting_bytes_ = 0;
  // Both errors are null until the queue is closed or stopped.
  std::exception_ptr push_error_;
  std::exception_ptr pop_error_;
  bool paused_ = false;
  bool stopped_ = false;
  // Snapshots read these two from other threads.
  std::atomic<std::int64_t> bytes_ = 0;
  std::atomic<const char*> wait_reason_ = nullptr;
};

QueueService& queue(Endpoint& actor) { return static_cast<QueueService&>(actor); }

}  // namespace

void detail::set_queue_paused(const Queue& queue, bool paused) {
  send(static_cast<QueueActor&>(QueueService::of(queue)), SetPaused{paused});
}

Queue::Queue(const Parent& parent, const QueueOptions& options) {
  Location location = Location::of(parent, options.rank, "queue", options.name);
  if (location.is_remote()) {
    actor_ = launch_remote_queue(parent, options.name, std::move(location));
    return;
  }
  actor_ = launch<QueueActor>(parent, options.name, options);
  if (location.cluster) location.offer(actor_, call_handler_for(queue(*actor_)));
}

Queue Queue::within(std::chrono::nanoseconds timeout) const {
  Queue with_timeout = *this;
  with_timeout.timeout_ = timeout;
  return with_timeout;
}

void Queue::start_push(Endpoint& actor, std::chrono::nanoseconds timeout, Record record,
                       Reply<void>& reply) {
  QueueService& target = queue(actor);
  target.submit(
      QueueService::Push{std::move(record), target.clock().after(timeout), std::move(reply)});
}

void Queue::start_push_many(std::vector<Record> records, Reply<void>& reply) const {
  QueueService& target = queue(*actor_);
  target.submit(
      QueueService::Push{std::move(records), target.clock().after(timeout_), std::move(reply)});
}

void Queue::start_pop(Endpoint& actor, std::chrono::nanoseconds timeout, Reply<Record>& reply) {
  QueueService& target = queue(actor);
  target.submit(QueueService::Pop{1, 1, target.clock().after(timeout), {.one = std::move(reply)}});
}

void Queue::start_take(std::int64_t least, std::int64_t most,
                       Reply<std::vector<Record>>& reply) const {
  QueueService& target = queue(*actor_);
  target.submit(
      QueueService::Pop{least, most, target.clock().after(timeout_), {.many = std::move(reply)}});
}

void Queue::push(Record record) const {
  block<void>(*actor_, "push",
              [&](auto& reply) { start_push(*actor_, timeout_, std::move(record), reply); });
}

void Queue::push_many(std::vector<Record> records) const {
  block<void>(*actor_, "push", [&](auto& reply) { start_push_many(std::move(records), reply); });
}

Record Queue::pop() const {
  return block<Record>(*actor_, "pop", [&](auto& reply) { start_pop(*actor_, timeout_, reply); });
}

std::vector<Record> Queue::take(std::int64_t least, std::int64_t most) const {
  return block<std::vector<Record>>(*actor_, "pop",
                                    [&](auto& reply) { start_take(least, most, reply); });
}

void Queue::close(std::exception_ptr error) const {
  queue(*actor_).submit(QueueService::Close{std::move(error)});
}

}  // namespace troupe
