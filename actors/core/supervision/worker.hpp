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

/// What a snapshot says that a worker waits for, if it has made no request.
inline constexpr std::string_view outside_the_runtime = "something outside the runtime";

/// One life of a worker. Its mailbox is the executor of the body's coroutine.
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

  struct Begin {  // Answered when the body has ended, with what it threw, or has been abandoned.
    std::shared_ptr<const WorkerBody> body;
    Reply<void> reply;
  };
  struct Resume {};  // Stands for the next stretch of the body, in traces.
  struct Cancel {};
  /// The body is never resumed. Its frames are destroyed when what they await completes.
  struct Abandon {};
  struct Crash {};

  void on(Begin& message);
  void on(Cancel& message);
  void on(Abandon& message);
  void on(Crash& message);

  /// For the test kit, between turns. The life fails with `error`: it handles the mail that it has,
  /// and then its frames are destroyed.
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
  struct Ending;
  static Task<> live(const WorkerBody* body, Worker self);
  /// Returns whether it awaits a request, which is always answered in the end.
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

/// A worker, through all of its lives. Only its supervisor changes it.
class WorkerSlot final : public Member {
 public:
  using OnFailure = std::function<void(const std::exception_ptr&)>;

  WorkerSlot(Place place, WorkerBody body, OnFailure on_final_failure,
             std::shared_ptr<InboxActor> inbox);

  /// Starts a life, and answers `ended` when that is over.
  void begin(Reply<void> ended) noexcept;
  void note_ended();
  /// Null between lives.
  const std::shared_ptr<WorkerActor>& life() const { return life_; }
  /// Lets go of the body for good. Those who depend on the worker get `failure`, if there is one.
  void retire(const std::exception_ptr& failure, bool was_stopped);

  ActorSnapshot describe() const override;

 private:
  std::shared_ptr<const WorkerBody> body_;
  OnFailure on_final_failure_;
  std::shared_ptr<InboxActor> inbox_;  // Or null.
  mutable std::mutex mutex_;           // For snapshots.
  std::shared_ptr<WorkerActor> life_;
  std::int64_t lives_ = 0;
};

/// An `Error` whose subject is that worker.
std::exception_ptr blamed_on_worker(const std::string& path,
                                    const std::exception_ptr& cause) noexcept;

}  // namespace troupe::detail
