#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include <troupe/detail/reply.hpp>

#include "actors/testkit/fault_list.hpp"
#include "actors/testkit/history.hpp"
#include "actors/testkit/stage_mutex.hpp"

namespace troupe::detail {

/// What a stage knows about its actors: which are alive, what is in each mailbox, and which
/// requests are unanswered. The reports of deadlocks and leaks are made from this. It also holds
/// the stage's chooser, faults and history.
///
/// Using a stage from a second thread is a mistake, but it must not corrupt anything before it can
/// be reported. So all state of a stage is used under `lock()`, which is never held while an actor
/// runs.
class StageState : public std::enable_shared_from_this<StageState> {
 public:
  class ActorWatcher;

  struct Request {
    ActorWatcher* target;  ///< The target lives as long as the request is unanswered.
    const ActorName* target_name;
    const ActorName* caller;
    RequestId id;
    const char* operation;
    bool is_awaited;             ///< A worker awaits the answer, or the test blocks on it.
    Watcher::Preempt preempt{};  ///< Set only for a request that the test blocks on.
    /// If set, this replaces any error that the request fails with.
    std::exception_ptr error_override{};
  };

  StageState(Schedule schedule, std::size_t kept_steps);

  std::unique_lock<StageMutex> lock();
  bool is_on_own_thread() const { return std::this_thread::get_id() == thread_; }
  /// Returns the entry for `text`, and creates it on first use.
  ActorName& name(std::string text, bool can_be_delayed = false);
  /// Returns `message` with the running actor as its sender. If `may_be_answer` is set and a
  /// request has just been answered, this send carries that answer, so the answer's description is
  /// returned instead.
  MessageInfo with_sender(MessageInfo message, bool may_be_answer);

  Chooser chooser;
  FaultList faults{chooser};
  History history;

  std::map<std::uint64_t, ActorWatcher*> watchers;  ///< The live actors, oldest first.
  std::map<std::uint64_t, Request> requests;        ///< The unanswered requests, oldest first.
  std::uint64_t serials = 0;
  /// Every request made so far, as the target's number, the caller's number and the operation. A
  /// deadlock report uses this to name the other users of an actor.
  std::set<std::tuple<int, int, std::string_view>> past_requests;
  std::vector<const ActorName*> names;  ///< Indexed by `ActorName::number`.
  bool was_used_by_another_thread = false;

 private:
  std::map<std::string, ActorName, std::less<>> names_;
  StageMutex mutex_;
  std::thread::id thread_ = std::this_thread::get_id();

 public:
  ActorName& test = name("(test)");
  ActorName& timer = name("(timer)");
  ActorName& handler = name("(handler)");
  ActorName& disk = name("(disk)", true);
  const ActorName* running = &test;
  /// Set if the test will block on the next request that it makes.
  bool test_will_block = false;
  // An answer that has just been given, until the message or runnable that carries it is sent.
  std::optional<MessageInfo> answer;
  std::optional<MessageInfo> answer_to_test;
};

/// Observes one live actor for the stage. It mirrors the actor's mailbox, records the requests to
/// it, and injects the faults that match it.
class StageState::ActorWatcher final : public Watcher {
 public:
  ActorWatcher(std::shared_ptr<StageState> state, Endpoint& actor, const char* kind);
  ActorWatcher(const ActorWatcher&) = delete;
  ActorWatcher& operator=(const ActorWatcher&) = delete;
  ~ActorWatcher() override;

  static ActorWatcher& of(const Endpoint& actor) {
    return static_cast<ActorWatcher&>(*actor.watcher());
  }

  Endpoint& actor() const { return actor_; }
  std::string_view kind() const { return kind_; }
  ActorName& name();
  /// Removes and returns the description of the message that the actor is about to handle.
  MessageInfo take_message();
  /// If the actor is a worker, and `message` starts or resumes its body, gives the `crash` faults
  /// an occasion to trigger.
  void maybe_crash(const MessageInfo& message);

  void note_message(const std::type_info& message) override;
  OnAnswer note_request(RequestId id, const char* operation, const Endpoint* worker,
                        Preempt preempt) override;
  void before_op(const Node& op) override;

 private:
  std::shared_ptr<StageState> state_;
  Endpoint& actor_;
  std::string_view kind_;
  std::uint64_t serial_;
  // Set on first use, because an actor has no path until it is fully constructed.
  ActorName* name_ = nullptr;
  std::vector<MessageInfo> messages_;
  std::size_t taken_ = 0;
  bool has_crashed_ = false;
};

}  // namespace troupe::detail
