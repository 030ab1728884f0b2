#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include <boost/asio/cancellation_signal.hpp>

#include <troupe/worker.hpp>

#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/core/supervision/inbox.hpp"
#include "actors/core/supervision/service.hpp"

namespace troupe::detail {

/// What a snapshot shows for a suspended worker that has no request to an actor, such as one that
/// awaits a socket.
inline constexpr std::string_view outside_the_runtime = "something outside the runtime";

/// One incarnation of a worker: a single run of its body, from its start or a restart until it
/// ends. The actor's mailbox is the executor of the body's coroutine, so each resumption is a
/// message.
class WorkerActor final : public Actor {
 public:
  WorkerActor(const Place& place, std::shared_ptr<InboxActor> inbox, std::int64_t restarts)
      : Actor(place.host(), "worker", true),
        sleep_service_(place.host()->sleep_service),
        inbox_(std::move(inbox)),
        name_(place.name()),
        path_(place.path()),
        restarts_(restarts) {}

  static WorkerActor& of(const Worker& worker) { return *worker.actor_; }

  // Starts the body. It is answered when the body has ended, with what it threw, or has been
  // abandoned.
  struct Begin {
    std::shared_ptr<const WorkerBody> body;
    Reply<void> reply;
  };
  struct Resume {};  // Never sent. It names a resumption of the body in traces.
  struct Cancel {};
  /// Gives up on a body that has missed its stop deadline. The body is never resumed, and its
  /// coroutine frames are destroyed when the call that they await completes.
  struct Abandon {};
  struct Crash {};

  void on(Begin& message);
  void on(Cancel& message);
  void on(Abandon& message);
  void on(Crash& message);

  /// Makes this incarnation fail with `error`. The test kit calls it, between turns. The worker
  /// first handles the messages that it already has, and then its coroutine frames are destroyed.
  void crash(std::exception_ptr error);
  bool has_ended() const { return has_ended_; }

  // From any thread.
  void request_stop();
  void describe(ActorSnapshot& snapshot) const;
  const std::string& path() const override { return path_; }
  void execute(ActionPtr handler) override;
  bool is_running_here() const noexcept override { return mailbox().is_running_here(); }
  void begin_waiting(const Pending& request) override;
  void end_waiting(const Pending& request) noexcept override;

 private:
  friend Worker;
  struct BodyGuard;
  static Task<> run_body(const WorkerBody* body, Worker self);
  /// Discards all later messages, and withdraws the body's requests. Returns whether there were
  /// any. If so, their answers are sure to come, and discarding those destroys the body's frames.
  bool never_resume();

  std::shared_ptr<Endpoint> sleep_service_;
  std::shared_ptr<InboxActor> inbox_;
  std::string name_;
  std::string path_;
  std::int64_t restarts_;
  Reply<void> ended_;
  std::exception_ptr crash_;
  bool has_ended_ = false;
  std::atomic<bool> stop_requested_ = false;
  boost::asio::cancellation_signal cancellation_;
  mutable BriefMutex requests_mutex_;
  emergency::Vector<const Pending*> requests_;
};

/// A worker as its supervisor sees it: the name, body and inbox, which outlast restarts, and the
/// current incarnation. Only the supervisor changes it.
class WorkerSlot final : public Member {
 public:
  using OnFailure = std::function<void(const std::exception_ptr&)>;

  WorkerSlot(Place place, WorkerBody body, OnFailure on_final_failure,
             std::shared_ptr<InboxActor> inbox);

  /// Starts a new incarnation, and answers `ended` when that has ended.
  void begin(Reply<void> ended) noexcept;
  void note_ended();
  /// Null while the worker waits to be started or restarted.
  const std::shared_ptr<WorkerActor>& incarnation() const { return incarnation_; }
  /// Releases the body for good, and closes the inbox. If there is a `failure`, the worker's
  /// senders and output queues get it.
  void retire(const std::exception_ptr& failure, bool was_stopped);

  ActorSnapshot describe() const override;

 private:
  std::shared_ptr<const WorkerBody> body_;
  OnFailure on_final_failure_;
  std::shared_ptr<InboxActor> inbox_;  // Or null.
  mutable std::mutex mutex_;           // For snapshots.
  std::shared_ptr<WorkerActor> incarnation_;
  std::int64_t incarnations_ = 0;
};

/// Wraps `cause` in an `Error` whose subject is the worker at `path`.
std::exception_ptr blamed_on_worker(const std::string& path,
                                    const std::exception_ptr& cause) noexcept;

}  // namespace troupe::detail
