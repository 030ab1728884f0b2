#pragma once

#include <variant>

#include <troupe/queue.hpp>

#include "actors/net/proxy.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

/// What a `Queue` refers to: the queue itself, or a stand-in for that of another rank.
///
/// Each request is answered once, in order of arrival in its direction. Stopping drops the records,
/// and cancels every waiter and every later request.
class QueueService : public Service {
 public:
  using Service::Service;

  static QueueService& of(const Queue& queue) { return static_cast<QueueService&>(*queue.actor_); }

  struct Push {  // Answered when there is room for all.
    std::variant<Record, std::vector<Record>> load;
    Clock::Time deadline;
    Reply<void> reply;

    std::span<Record> records() {
      Record* one = std::get_if<Record>(&load);
      return one != nullptr ? std::span(one, 1) : std::span(std::get<1>(load));
    }

    std::int64_t bytes() {
      std::int64_t total = 0;
      for (const Record& record : records()) total += total_bytes(record);
      return total;
    }
  };
  struct PopReply {  // One of the two is set.
    Reply<Record> one;
    Reply<std::vector<Record>> many;

    RequestId id() const { return one ? one.id() : many.id(); }
    void fail(const std::exception_ptr& error) {
      one.fail(error);
      many.fail(error);
    }
  };
  struct Pop {  // Answered with `most` records or, after the close, with at least `least`.
    std::int64_t least;
    std::int64_t most;
    Clock::Time deadline;
    PopReply reply;
  };
  struct Close {
    std::exception_ptr error;
  };

  // From any thread.
  virtual void submit(Push push) = 0;
  virtual void submit(Pop pop) = 0;
  virtual void submit(Close close) = 0;
};

/// While a queue is paused, pops wait. `queue` must be of this rank.
void set_queue_paused(const Queue& queue, bool paused);

std::shared_ptr<QueueService> launch_remote_queue(const Parent& parent, std::string name,
                                                  Location location);
/// Serves what those stand-ins ask of `queue`.
CallHandler call_handler_for(QueueService& queue);

}  // namespace troupe::detail
