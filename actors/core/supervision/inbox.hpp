#pragma once

#include <atomic>
#include <map>
#include <string>

#include <troupe/mailbox.hpp>

#include "actors/core/actor/wait_queue.hpp"

namespace troupe::detail {

/// The actor behind `Address` and `Inbox`. It outlives the worker's restarts. Its entries are in
/// order of arrival: the first `capacity` count as delivered, and the senders of the rest are
/// waiting for room.
class InboxActor final : public Actor {
 public:
  InboxActor(std::shared_ptr<Host> host, std::string path, std::int64_t capacity);

  struct Send {  // Answered when there is room.
    AnyValue message;
    Reply<void> reply;
  };
  struct Ask {  // Answered when the worker sets its answer, or at the deadline.
    AnyValue message;
    Clock::Time deadline;
    Reply<AnyValue> reply;
  };
  struct Answered {  // With no error and no value, the worker dropped the ask.
    RequestId id;
    std::exception_ptr error;
    AnyValue value;
  };
  struct Receive {
    Reply<AnyValue> reply;
  };
  struct Close {  // Drops the entries, and fails all present and later requests.
    std::exception_ptr error;
  };

  void on(Send& message);
  void on(Ask& message);
  void on(Answered& message);
  void on(Receive& message);
  void on(Close& message);
  void on(Expire& message);
  void on(Withdraw& message);

  // From any thread.
  const std::string& path() const override { return path_; }
  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  std::int64_t depth() const { return depth_.load(std::memory_order_relaxed); }

 private:
  struct Entry {
    RequestId id;
    AnyValue message;
    Reply<void> sent;  // Unanswered while the sender waits for room. Empty for an ask.
  };

  /// Gives entries to waiting receivers, and answers the senders whose entries now fit.
  void serve();
  /// Removes the entry of the request `id`. That of a send is removed only while it waits for room,
  /// since afterwards the send has taken effect.
  void remove_entry(RequestId id, bool is_ask);

  std::string path_;
  std::size_t capacity_;
  emergency::Deque<Entry> entries_;
  WaitQueue<Ask> asks_{clock()};
  WaitQueue<Receive> receives_{clock()};
  std::exception_ptr closed_;
  std::atomic<std::int64_t> depth_ = 0;
};

}  // namespace troupe::detail
