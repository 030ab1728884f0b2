#pragma once

#include <atomic>
#include <map>
#include <string>

#include <troupe/mailbox.hpp>

#include "actors/core/actor/wait_queue.hpp"

namespace troupe::detail {

/// A worker's typed mailbox. Letters are in order of arrival. The first `capacity` are in the
/// mailbox, and the senders of the rest are waiting.
class InboxActor final : public Actor {
 public:
  InboxActor(std::shared_ptr<Host> host, std::string path, std::int64_t capacity);

  struct Send {  // Answered when there is room.
    Parcel message;
    Reply<void> reply;
  };
  struct Ask {  // Answered by an `Answered`, or at the deadline.
    Parcel message;
    Clock::Time deadline;
    Reply<Parcel> reply;
  };
  struct Answered {  // With neither an error nor a value, the question was dropped.
    RequestId id;
    std::exception_ptr error;
    Parcel value;
  };
  struct Receive {
    Reply<Parcel> reply;
  };
  struct Close {  // Drops the letters, and fails every request, now and later.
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
  struct Letter {
    RequestId id;
    Parcel message;
    Reply<void> sent;  // Unanswered only while it waits for room.
  };

  void serve();
  /// Removes an ask's letter, or one that is waiting for room.
  void take_back(RequestId id, bool is_ask);

  std::string path_;
  std::size_t capacity_;
  emergency::Deque<Letter> letters_;
  WaitQueue<Ask> asks_{clock()};
  WaitQueue<Receive> receives_{clock()};
  std::exception_ptr closed_;
  std::atomic<std::int64_t> depth_ = 0;
};

}  // namespace troupe::detail
