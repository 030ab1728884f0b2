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

/// What a stage knows of its actors: who is alive, what is in each mailbox, and who has asked what
/// of whom.
///
/// Another thread has no business here, but must do no harm before it is reported. So all state of
/// a stage is used under `lock()`, which is never held while an actor runs.
class StageState : public std::enable_shared_from_this<StageState> {
 public:
  class ActorWatcher;

  struct Request {
    ActorWatcher* target;  ///< It lives as long as the request is open.
    const ActorName* target_name;
    const ActorName* caller;
    RequestId id;
    const char* operation;
    bool is_awaited;                      ///< By a worker, or by the test.
    Watcher::Preempt preempt{};           ///< For the test's.
    std::exception_ptr error_override{};  ///< Takes the place of the error that it fails with.
  };

  StageState(Schedule schedule, std::size_t kept_steps);

  std::unique_lock<StageMutex> lock();
  bool is_on_own_thread() const { return std::this_thread::get_id() == thread_; }
  ActorName& name(std::string text, bool can_be_delayed = false);
  /// What is being sent right now: the answer that is being given, if any, or else `letter`.
  MessageInfo with_sender(MessageInfo message, bool may_be_answer);

  Chooser chooser;
  FaultList faults{chooser};
  History history;

  std::map<std::uint64_t, ActorWatcher*> watchers;  ///< The live actors, oldest first.
  std::map<std::uint64_t, Request> requests;        ///< The open ones, oldest first.
  std::uint64_t serials = 0;
  /// Who has ever asked what of whom: the numbers of the target and the caller, and the operation.
  std::set<std::tuple<int, int, std::string_view>> past_requests;
  std::vector<const ActorName*> names;  ///< By number.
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
  /// The request that the test makes next is one that it blocks on.
  bool test_will_block = false;
  // Answers that have been given, and are not yet on their way.
  std::optional<MessageInfo> answer;
  std::optional<MessageInfo> answer_to_test;
};

/// One live actor.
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
  /// Takes the message that the actor is about to handle.
  MessageInfo take_message();
  /// Crashes a worker if a fault strikes at `letter`.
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
  ActorName* name_ = nullptr;  // An actor has no path until it is whole.
  std::vector<MessageInfo> messages_;
  std::size_t taken_ = 0;
  bool has_crashed_ = false;
};

}  // namespace troupe::detail
