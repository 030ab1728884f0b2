#pragma once

#include <list>
#include <map>
#include <set>
#include <tuple>

#include "actors/core/actor/wait_queue.hpp"
#include "actors/net/messenger.hpp"

// Remote procedure calls between ranks. One rank offers a `CallHandler` under a name, and any rank
// can then send a `Call` to that name. The `ClusterActor` owns both classes below, and only it uses
// them.
namespace troupe::detail {

/// Serves the calls to one name. It runs inside the cluster actor, so it must not block.
struct CallHandler {
  /// `reply` is empty if the caller wants no answer.
  std::function<void(int caller, Payload&, Reply<Payload>& reply)> serve;
  /// The actor that the calls are passed on to. It gives each an id, through which the call can be
  /// withdrawn. If it is null, calls cannot be withdrawn.
  std::shared_ptr<Endpoint> target{};
  /// The pointer that the handles to `target` share. Once it has expired, the handler may be
  /// removed, and later calls then fail with `Errc::cancelled`.
  std::optional<std::weak_ptr<void>> holder{};
};

/// Identifies one source of calls, such as a `Proxy`, so that its calls can be withdrawn together.
/// Only the cluster actor reads or writes it.
struct Caller {
  bool has_stopped = false;
};

/// Asks the cluster actor to call the handler `name` on rank `peer`.
struct Call {
  int peer;
  std::string name;
  Payload payload;
  std::shared_ptr<Caller> caller;
  Reply<Payload> reply{};  ///< Empty for a call that needs no answer.
  Clock::Time deadline = Clock::Time::max();
};

/// This rank's unanswered calls. Cancelling a call only asks the other rank to withdraw it, and
/// that rank's answer decides the outcome. Otherwise a cancelled pop could lose a record that the
/// remote queue had already given up.
class OutgoingCalls {
 public:
  OutgoingCalls(Messenger& messenger, Clock& clock) : messenger_(messenger), clock_(clock) {}

  /// Sends the call. `set_timer(deadline, id)` must arrange for `expire(id)` to be called then.
  void start(Call& call, const std::function<Clock::Timer(Clock::Time, RequestId)>& set_timer);
  /// Answers the call that `message` belongs to. `cause` is why the job is stopping, or null. It
  /// replaces a cancellation, since it says more.
  void take_answer(Message& message, const std::exception_ptr& cause);
  void expire(RequestId id);
  /// Asks the other rank to withdraw the request `id` or, with no `id`, all of the caller's
  /// requests.
  void withdraw(const Caller& caller, std::optional<RequestId> id);
  void fail_those_to(int peer, const std::exception_ptr& error);

 private:
  struct Pending {
    Call call;
    std::optional<Clock::Timer> timer{};
    bool has_expired = false;
  };

  Pending take(std::map<std::int64_t, Pending>::iterator entry);

  Messenger& messenger_;
  Clock& clock_;
  std::map<std::int64_t, Pending> pending_;
  using CallerKey = std::tuple<const Caller*, RequestId, std::int64_t>;
  std::set<CallerKey> by_caller_;  // An index of `pending_`, by caller and request id.
  std::int64_t last_id_ = 0;
};

/// The calls that this rank serves. Ranks do not run in step, so a call may arrive before its name
/// has been offered. It then waits for the name.
class IncomingCalls {
 public:
  /// A handler's answer, on its way back to the cluster actor.
  struct Answer {
    int peer;
    std::int64_t id;
    std::exception_ptr error;
    Payload payload;
  };
  /// Is called on any thread, and must arrange for the cluster actor to call `send_answer`.
  using Return = std::function<void(Answer)>;

  explicit IncomingCalls(Messenger& messenger) : messenger_(messenger) {}

  void offer(const std::string& name, CallHandler handler, const Return& back);
  void take(int peer, Message& message, const Return& back);
  void send_answer(Answer answer);
  /// Withdraws the call `id` of rank `peer` or, with no `id`, all of that rank's calls.
  void withdraw(int peer, std::optional<std::int64_t> id);
  /// No more names will be offered, so calls that wait for one fail, now and later.
  void stop_waiting();
  void clear() { handlers_.clear(); }

 private:
  using EarlyCalls = std::list<std::pair<int, Message>>;

  void refuse(int peer, const Message& call);
  void hold(int peer, Message& message);
  /// Removes the handlers whose holders have expired. It looks only when the number of handlers has
  /// doubled, so the amortised cost is constant.
  void retire_handlers();

  Messenger& messenger_;
  std::map<std::string, CallHandler> handlers_;
  std::size_t handlers_after_retiring_ = 0;
  // The names of removed handlers. A late call to one must fail, and not wait for ever.
  std::set<std::string> retired_;
  std::map<std::string, EarlyCalls> early_;  // By the name that they wait for.
  std::map<std::pair<int, std::int64_t>, EarlyCalls::iterator> early_by_id_;
  // For each call in progress, by its rank and id: the actor that serves it, and its id there.
  std::map<std::pair<int, std::int64_t>, std::pair<std::shared_ptr<Endpoint>, RequestId>> serving_;
  bool is_stopped_ = false;
};

}  // namespace troupe::detail
