#pragma once

#include <deque>
#include <vector>

#include "actors/core/supervision/service.hpp"

namespace troupe::detail {

/// A service that runs blocking work on other threads. It has a fixed number of lanes, each of
/// which runs one request at a time. Requests start in order of arrival, and can be withdrawn until
/// they start.
///
/// `Stop` waits for the requests that have started. A sink also runs the queued requests first,
/// whereas a server cancels them.
class BlockingService : public Service {
 public:
  BlockingService(Place place, const char* kind, Role role, int lanes);

  struct Request {
    RequestId id;
    ActionPtr work;  // It holds the reply.
  };
  struct Done {
    int lane;
  };

  void on(Request& message);
  void on(Done& message);
  void on(Withdraw& message);
  void on(Stop& message);

  void withdraw(RequestId id) final { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) final { send(*this, Stop{std::move(reply)}); }

 protected:
  bool is_busy() const { return busy_lanes_ > 0; }

 private:
  /// Runs `work` on the thread of that lane.
  virtual void start(int lane, ActionPtr work) = 0;
  /// Is called after `Stop`, when no lane is busy. It may be called more than once.
  virtual void retire() {}
  void advance();

  std::deque<Request> waiting_;
  emergency::Vector<int> free_lanes_;  // The last is used first, so that few threads ever start.
  std::atomic<int> busy_lanes_ = 0;
  emergency::Vector<Reply<void>> stop_replies_;
  bool stopped_ = false;
};

}  // namespace troupe::detail
