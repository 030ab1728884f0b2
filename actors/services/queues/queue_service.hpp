#pragma once

#include <variant>

#include <troupe/queue.hpp>

#include "actors/net/proxy.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

/// The actor behind a `Queue`: either the queue itself, or a proxy for a queue on another rank.
///
/// Each request is answered once. Pushes are answered in their order of arrival, and so are pops.
/// Stopping drops the records, and cancels every waiting request and every later one.
class QueueService : public Service {
 public:
  using Service::Service;

  static QueueService& of(const Queue& queue) { return static_cast<QueueService&>(*queue.actor_); }

  struct Push {  // Answered when there is room for all of its records.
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
  struct PopReply {  // Exactly one of the two replies is set.
    Reply<Record> one;
    Reply<std::vector<Record>> many;

    RequestId id() const { return one ? one.id() : many.id(); }
    void fail(const std::exception_ptr& error) {
      one.fail(error);
      many.fail(error);
    }
  };
  // Answered with `most` records. A closed queue may give fewer, but no fewer than `least`.
  struct Pop {
    std::int64_t least;
    std::int64_t most;
    Clock::Time deadline;
    PopReply reply;
  };
  struct Close {
    std::exception_ptr error;
  };

  // These may be called from any thread.
  virtual void submit(Push push) = 0;
  virtual void submit(Pop pop) = 0;
  virtual void submit(Close close) = 0;
};

/// While a queue is paused, pops wait. `queue` must be held by this rank, and not be a proxy.
void set_queue_paused(const Queue& queue, bool paused);

/// Starts a proxy for the queue that another rank holds at `location`.
std::shared_ptr<QueueService> launch_remote_queue(const Parent& parent, std::string name,
                                                  Location location);
/// Returns the handler that passes the calls of other ranks' proxies to `queue`.
CallHandler call_handler_for(QueueService& queue);

}  // namespace troupe::detail
