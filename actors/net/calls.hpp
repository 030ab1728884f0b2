#pragma once

#include <list>
#include <map>
#include <set>
#include <tuple>

#include "actors/core/actor/wait_queue.hpp"
#include "actors/net/messenger.hpp"

// Requests from one rank to what another has offered under a name.
namespace troupe::detail {

/// Serves the calls to one name, in the cluster actor's turn. It must not block.
struct CallHandler {
  /// `reply` is empty if the caller wants no answer.
  std::function<void(int caller, Payload&, Reply<Payload>& reply)> serve;
  /// Numbers and withdraws the requests. Without one, they cannot be withdrawn.
  std::shared_ptr<Endpoint> target{};
  /// What the handles to `target` share. Once they have gone, calls are cancelled.
  std::optional<std::weak_ptr<void>> holder{};
};

/// One source of calls. Only the cluster actor reads or writes it.
struct Caller {
  bool has_stopped = false;
};

struct Call {
  int peer;
  std::string name;
  Payload payload;
  std::shared_ptr<Caller> caller;
  Reply<Payload> reply{};  ///< Empty for a call that needs no answer.
  Clock::Time deadline = Clock::Time::max();
};

/// This rank's calls that have no answer yet. Cancelling one only asks the other rank to withdraw
/// it: that rank's answer decides, so a record that was already popped is not lost.
class OutgoingCalls {
 public:
  OutgoingCalls(Messenger& messenger, Clock& clock) : messenger_(messenger), clock_(clock) {}

  /// `set_timer(deadline, id)` must lead to `expire(id)`.
  void start(Call& call, const std::function<Clock::Timer(Clock::Time, RequestId)>& set_timer);
  /// `cause`, if there is one, is why the job is stopping, and takes the place of a cancellation.
  void take_answer(Message& message, const std::exception_ptr& cause);
  void expire(RequestId id);
  /// With no `id`, all of the caller's.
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
  std::set<CallerKey>
      by_caller_;  // Each of `pending_`: its caller, its reply's id, and its number.
  std::int64_t last_id_ = 0;
};

/// Other ranks' calls to this one. Those to a name that has not been offered wait for it.
class IncomingCalls {
 public:
  /// A handler's answer, on its way back to the cluster actor.
  struct Answer {
    int peer;
    std::int64_t id;
    std::exception_ptr error;
    Payload payload;
  };
  /// Must lead to `send_answer`. It is called on any thread.
  using Return = std::function<void(Answer)>;

  explicit IncomingCalls(Messenger& messenger) : messenger_(messenger) {}

  void offer(const std::string& name, CallHandler handler, const Return& back);
  void take(int peer, Message& message, const Return& back);
  void send_answer(Answer answer);
  /// With no `id`, all of that rank's.
  void withdraw(int peer, std::optional<std::int64_t> id);
  /// No more names will be offered.
  void stop_waiting();
  void clear() { handlers_.clear(); }

 private:
  using EarlyCalls = std::list<std::pair<int, Message>>;

  void refuse(int peer, const Message& call);
  void hold(int peer, Message& message);
  /// Lets go of the handlers whose holders have gone, each time that the handlers have doubled.
  void retire_handlers();

  Messenger& messenger_;
  std::map<std::string, CallHandler> handlers_;
  std::size_t handlers_after_retiring_ = 0;
  std::set<std::string> retired_;  // Without these, a late call would wait for its name for ever.
  std::map<std::string, EarlyCalls> early_;  // By the name that they wait for.
  std::map<std::pair<int, std::int64_t>, EarlyCalls::iterator> early_by_id_;
  std::map<std::pair<int, std::int64_t>, std::pair<std::shared_ptr<Endpoint>, RequestId>> serving_;
  bool is_stopped_ = false;
};

}  // namespace troupe::detail
