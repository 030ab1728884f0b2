#pragma once

#include <algorithm>
#include <optional>

#include "actors/core/actor/actor.hpp"
#include "actors/core/scheduler/emergency_containers.hpp"

namespace troupe::detail {

/// Tells an actor that the request `id` has reached its deadline. The actor ignores it if the
/// request has been answered.
struct Expire {
  RequestId id;
};

/// Requests that an actor cannot serve yet, in order of arrival. Each has a `reply`.
template <class Request>
class WaitQueue {
 public:
  explicit WaitQueue(Clock& clock) : clock_(clock) {}

  bool is_empty() const { return entries_.empty(); }
  Request& front() { return entries_.front().request; }
  void add(Request request) { entries_.push_back({std::move(request), std::nullopt}); }
  Request take_front() { return take_at(entries_.begin()); }

  /// Removes and returns the request `id`, if it is still waiting.
  std::optional<Request> take(RequestId id) {
    const auto entry =
        std::ranges::find(entries_, id, [](const Entry& one) { return one.request.reply.id(); });
    return entry == entries_.end() ? std::nullopt : std::optional(take_at(entry));
  }

  /// Sets a timer that sends `owner` an `Expire` for the newest request, if any is waiting. Call it
  /// after trying to serve that request, since most requests never wait and so need no timer.
  template <class Owner>
  void expire_newest_at(Owner& owner, Clock::Time deadline) {
    if (entries_.empty() || deadline == Clock::Time::max()) return;
    entries_.back().timer = send_at(owner, deadline, Expire{entries_.back().request.reply.id()});
  }

 private:
  struct Entry {
    Request request;
    std::optional<Clock::Timer> timer;
  };

  Request take_at(typename emergency::Deque<Entry>::iterator entry) {
    if (entry->timer) clock_.cancel_timer(*entry->timer);
    Request request = std::move(entry->request);
    entries_.erase(entry);
    return request;
  }

  Clock& clock_;
  emergency::Deque<Entry> entries_;
};

}  // namespace troupe::detail
