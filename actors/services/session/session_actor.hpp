#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include <troupe/session.hpp>

#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/net/membership.hpp"
#include "actors/services/session/inline_runner.hpp"
#include "actors/services/variables/store_actor.hpp"

namespace troupe::detail {

/// Sees each run that a user starts on a session, and may change it. A cluster uses this to average
/// gradients over its ranks.
class RunInterceptor {
 public:
  virtual ~RunInterceptor() = default;
  /// An implementation must pass the run on to `session.start`, or else fail `reply`.
  virtual void start(SessionActor& session, Feeds feeds, std::span<const Value> fetches,
                     RunReply reply) noexcept = 0;
};

/// The actor behind a `Session`. It admits runs, and each admitted `Run` then drives itself.
///
/// There are `max_in_flight` credits. A run takes one, or else waits in a queue until another run
/// returns one. Admission happens under a short lock on the caller's thread, and not by message. A
/// refusal is therefore immediate, and runs do not queue behind one mailbox.
class SessionActor final : public Service {
 public:
  /// `store` must be the pointer that the store's handles share. Holding it keeps the store running
  /// until this session has stopped.
  SessionActor(Place place, const Graph& graph, std::shared_ptr<StoreActor> store,
               const SessionOptions& options);
  /// The result counts as a handle, so the session keeps running while it is held.
  static std::shared_ptr<SessionActor> of(const Session& session) {
    return std::static_pointer_cast<SessionActor>(session.actor_);
  }
  /// Lets `MemoryScope::trim` free the memory that is kept for later runs.
  void register_trim_callback();

  /// Throws if a feed or a fetch does not belong to the session's graph.
  void require_own(const Feeds& feeds, std::span<const Value> fetches) const;
  /// Starts a run. The feeds and fetches need not be of the session's graph, but must all be of one
  /// graph, which must live until the answer. The answer can arrive before this returns, so the
  /// caller must hold no lock and must keep the session alive.
  void start(const Feeds& feeds, std::span<const Value> fetches, RunReply reply) noexcept;
  /// Like `start`, but the run goes through the interceptor if there is one.
  void start_for_user(const Feeds& feeds, std::span<const Value> fetches, RunReply reply) noexcept {
    if (RunInterceptor* interceptor = interceptor_.load(std::memory_order_acquire)) [[unlikely]] {
      interceptor->start(*this, feeds, fetches, std::move(reply));
    } else {
      start(feeds, fetches, std::move(reply));
    }
  }
  /// Installs `interceptor`, unless the session already has one.
  void intercept_runs(std::unique_ptr<RunInterceptor> interceptor);
  Graph graph() const { return root_scope(graph_); }
  void withdraw(RequestId id) override;
  void stop(Reply<void> reply) override;

  // The functions below are for `Run`.
  const std::shared_ptr<StoreActor>& store() const { return store_; }
  /// Null on the CPU.
  DeviceActor* device() const { return device_.get(); }
  PlanCache& plans() { return plans_; }
  /// Takes back the frame and the memory of a finished run that was started on `thread`.
  void return_frame(int thread, PlanCache::Lease lease);
  /// Takes back a finished run, and gives its credit to the oldest waiting run.
  void recycle(Run& run) noexcept;
  /// A run calls this after it has answered. The session can then stop, so the run must not use it
  /// again.
  void note_answered() noexcept;

 private:
  void add_details(ActorSnapshot& snapshot) const override;
  /// Throws if the queue has no room for one more run with `bytes` of feeds. Call it with the lock
  /// held.
  void require_room(std::int64_t bytes) const;
  /// Updates the queue's totals when `run` enters the queue (`change` is 1) or leaves it (-1). Call
  /// it with the lock held.
  void count_waiting(const Run& run, std::int64_t change) noexcept;
  /// Starts a timer that frees the idle memory, or starts again if runs have begun meanwhile.
  void trim_when_idle();
  template <class Match>
  void cancel_runs(Match match);
  void finish_stopping(std::unique_lock<BriefMutex>& lock) noexcept;

  std::shared_ptr<GraphData> graph_;
  std::shared_ptr<StoreActor> store_;
  std::size_t max_in_flight_;
  std::int64_t max_waiting_;
  std::int64_t max_waiting_bytes_;
  std::shared_ptr<Ledger> ledger_;
  std::shared_ptr<DeviceActor> device_;
  std::shared_ptr<Ledger> device_ledger_;
  std::optional<OpSemaphore> semaphore_;
  PlanCache plans_;
  bool may_run_inline_;
  InlineRunner inline_runner_;
  const Membership& membership_ = host()->component<Membership>();
  std::unique_ptr<RunInterceptor> owned_interceptor_;
  std::atomic<RunInterceptor*> interceptor_ = nullptr;

  std::atomic<bool> watches_idleness_ = false;
  std::mutex timer_mutex_;
  std::optional<Clock::Timer> idle_timer_;
  bool has_stopped_timer_ = false;

  alignas(64) mutable BriefMutex mutex_;
  emergency::Vector<std::unique_ptr<Run>> in_flight_;
  std::deque<std::unique_ptr<Run>> waiting_;
  std::int64_t unawaited_ = 0;      // The waiting runs whose callers neither block nor await.
  std::int64_t waiting_bytes_ = 0;  // The bytes that were fed to those runs.
  emergency::Vector<std::unique_ptr<Run>> idle_;
  int unanswered_ = 0;  // The runs that were given a credit and have not answered yet.
  bool stopping_ = false;
  emergency::Vector<Reply<void>> stop_replies_;
};

}  // namespace troupe::detail
