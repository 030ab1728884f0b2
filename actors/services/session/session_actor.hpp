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

/// Stands between a session and its users' runs, and may change them.
class RunInterceptor {
 public:
  virtual ~RunInterceptor() = default;
  /// It must pass the run on to `session.start`, or else fail `reply`.
  virtual void start(SessionActor& session, Feeds feeds, std::span<const Value> fetches,
                     RunReply reply) noexcept = 0;
};

/// Admits runs against credits. This takes a short lock on the caller's thread and no message, so
/// a refusal is immediate, and runs do not queue behind one mailbox.
class SessionActor final : public Service {
 public:
  /// `store` is a handle's pointer, so the store lasts until this session has stopped.
  SessionActor(Place place, const Graph& graph, std::shared_ptr<StoreActor> store,
               const SessionOptions& options);
  /// The pointer is a handle's, so the session lasts as long as it does.
  static std::shared_ptr<SessionActor> of(const Session& session) {
    return std::static_pointer_cast<SessionActor>(session.actor_);
  }
  /// Lets `MemoryScope::trim` free the memory that is kept for later runs.
  void register_trim_callback();

  /// Throws for a value of another graph than the session's.
  void require_own(const Feeds& feeds, std::span<const Value> fetches) const;
  /// The values may be of any one graph, which must last until the answer. That may come before
  /// this returns, so the caller holds no lock, and keeps the session alive.
  void start(const Feeds& feeds, std::span<const Value> fetches, RunReply reply) noexcept;
  /// As `start`, for a user's run, which goes through the interceptor if there is one.
  void start_for_user(const Feeds& feeds, std::span<const Value> fetches, RunReply reply) noexcept {
    if (RunInterceptor* interceptor = interceptor_.load(std::memory_order_acquire)) [[unlikely]] {
      interceptor->start(*this, feeds, fetches, std::move(reply));
    } else {
      start(feeds, fetches, std::move(reply));
    }
  }
  /// Only the first call counts.
  void intercept_runs(std::unique_ptr<RunInterceptor> interceptor);
  Graph graph() const { return GraphAccess::whole(graph_); }
  void withdraw(RequestId id) override;
  void stop(Reply<void> reply) override;

  // For runs.
  const std::shared_ptr<StoreActor>& store() const { return store_; }
  /// Null on the CPU.
  DeviceActor* device() const { return device_.get(); }
  PlanCache& plans() { return plans_; }
  /// Takes back a frame that `thread` has asked for.
  void return_frame(int thread, PlanCache::Lease lease);
  /// Gives the run's credit to the next in line.
  void recycle(Run& run) noexcept;
  /// The last use that a run makes of the session.
  void note_answered() noexcept;

 private:
  void add_details(ActorSnapshot& snapshot) const override;
  /// With the lock held. Throws if the line has no room for one more.
  void require_room(std::int64_t bytes) const;
  /// With the lock held, as `run` joins the line (1) or leaves it (-1).
  void count_waiting(const Run& run, std::int64_t change) noexcept;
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

  alignas(64) mutable BriefMutex mutex_;
  emergency::Vector<std::unique_ptr<Run>> in_flight_;
  std::deque<std::unique_ptr<Run>> waiting_;
  std::int64_t unawaited_ = 0;      // Those of them whose callers have gone on.
  std::int64_t waiting_bytes_ = 0;  // Fed to those.
  emergency::Vector<std::unique_ptr<Run>> idle_;
  int unanswered_ = 0;  // Runs that were given a credit.
  bool stopping_ = false;
  emergency::Vector<Reply<void>> stop_replies_;
};

}  // namespace troupe::detail
