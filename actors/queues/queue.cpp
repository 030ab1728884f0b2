#include <troupe/queue.hpp>

#include <deque>

#include "actors/runtime/parts.hpp"

namespace troupe {
namespace {

using namespace detail;

// Each request is answered once, in order of arrival in its direction. Stopping drops the records
// and cancels every waiter, and every later request.
struct Push {  // Answered when there is room.
  Record record;
  Reply<void> reply;
};
struct Pop {  // Answered when there is a record.
  Reply<Record> reply;
};
struct Close {
  std::exception_ptr error;
};

class QueueActor final : public Service {
 public:
  QueueActor(std::shared_ptr<Host> host, QueueOptions options)
      : Service(std::move(host), Role::server), capacity_(options.capacity) {
    if (capacity_ == 0)
      throw Error(Errc::invalid_argument, "a queue's capacity must be at least 1");
  }

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  void on(Push& push) {
    pushes_.push_back(std::move(push));
    serve();
  }

  void on(Pop& pop) {
    pops_.push_back(std::move(pop));
    serve();
  }

  void on(Close& close) {
    if (push_error_) return;
    push_error_ = std::make_exception_ptr(Error(Errc::closed, "the queue is closed"));
    pop_error_ = close.error ? close.error : push_error_;
    serve();
  }

  void on(Withdraw& message) {
    withdraw_from(pushes_, message.id);
    withdraw_from(pops_, message.id);
  }

  void on(Stop& message) {
    // Not `Errc::closed`: a consumer must not take a stop for the end of its input.
    push_error_ = pop_error_ = cancelled_error();
    records_.clear();
    serve();
    message.reply.succeed();
  }

 private:
  void serve() {
    while (true) {
      if (!pushes_.empty() && (push_error_ || records_.size() < capacity_)) {
        if (!push_error_) records_.push_back(std::move(pushes_.front().record));
        pushes_.front().reply.answer(push_error_, {});
        pushes_.pop_front();
      } else if (!pops_.empty() && !records_.empty()) {
        pops_.front().reply.succeed(std::move(records_.front()));
        pops_.pop_front();
        records_.pop_front();
      } else if (!pops_.empty() && pop_error_) {
        pops_.front().reply.fail(pop_error_);
        pops_.pop_front();
      } else {
        return;
      }
    }
  }

  std::size_t capacity_;
  std::deque<Record> records_;
  std::deque<Push> pushes_;
  std::deque<Pop> pops_;
  std::exception_ptr push_error_;
  std::exception_ptr pop_error_;
};

QueueActor& queue(const std::shared_ptr<Endpoint>& actor) {
  return static_cast<QueueActor&>(*actor);
}

}  // namespace

Queue::Queue(Runtime& runtime, QueueOptions options)
    : actor_(launch<QueueActor>(runtime, options)) {}

void Queue::start_push(Record record, Reply<void>& reply) const {
  send(queue(actor_), Push{std::move(record), std::move(reply)});
}

void Queue::start_pop(Reply<Record>& reply) const { send(queue(actor_), Pop{std::move(reply)}); }

void Queue::push(Record record) const {
  block<void>(*actor_, [&](auto& reply) { start_push(std::move(record), reply); });
}

Record Queue::pop() const {
  return block<Record>(*actor_, [&](auto& reply) { start_pop(reply); });
}

void Queue::close(std::exception_ptr error) const { send(queue(actor_), Close{std::move(error)}); }

}  // namespace troupe
