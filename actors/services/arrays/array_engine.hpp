#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <stop_token>
#include <unordered_map>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/services/arrays/array_op.hpp"

namespace troupe::detail {

class ScopeGraph;

/// Runs ops on arrays, each when its operands are done. Like a session, it takes a short lock on
/// the caller's thread and no message. It may be used from any thread.
///
/// It keeps its own list of the ops that are ready, and has the scheduler work through that. So a
/// worker that calls too many can compute them itself, where it could not wait.
class ArrayEngine final : public Service {
 public:
  /// `device` has the arrays, and is null for the CPU.
  ArrayEngine(Place place, int max_ops, std::shared_ptr<DeviceActor> device = nullptr)
      : Service(std::move(place), "arrays", Role::server),
        max_ops_(max_ops),
        device_(std::move(device)) {}

  const std::shared_ptr<DeviceActor>& device() const { return device_; }

  /// Stopping releases the arrays of `root`.
  void set_root(std::weak_ptr<ScopeGraph> root) { root_ = std::move(root); }
  std::size_t next_id() { return ++ids_; }
  /// Throws once the engine is stopping.
  void require_running() const;

  /// Returns once the op is in flight, which may take a while: see `Array`.
  void submit(std::unique_ptr<ArrayOp> op);
  void read(const std::shared_ptr<Contents>& contents, Reply<Tensor>& reply);
  /// Answers when the ops now in flight have finished and let go of their operands.
  void settle(Reply<void>& reply);

  void withdraw(RequestId id) override;
  void stop(Reply<void> reply) override;

 private:
  class Runner;
  using Lock = std::unique_lock<std::mutex>;

  struct PendingWait {
    std::uint64_t sequence;  // It waits for this op and those before it or, if 0, for room.
    Reply<void> reply;
  };

  void add_details(ActorSnapshot& snapshot) const override;
  void start_async(ArrayOp& op);

  // These are called with the lock held. Those that take it let go of it for a while.
  void make_room(Lock& lock);
  bool has_ample_room() const;

  void add_runner_if_needed();
  /// Runs one piece of the first op that is ready, and returns its rough cost.
  double run_piece(Lock& lock);

  void finish(ArrayOp& op, Lock& lock);
  void answer_waits(Lock& lock);

  std::size_t max_ops_;
  std::shared_ptr<DeviceActor> device_;
  std::weak_ptr<ScopeGraph> root_;
  std::atomic<std::size_t> ids_ = 0;
  std::stop_source stop_source_;

  mutable std::mutex mutex_;
  std::condition_variable piece_done_;
  std::map<std::uint64_t, std::unique_ptr<ArrayOp>> in_flight_;  // By ticket.
  std::uint64_t last_sequence_ = 0;
  emergency::Deque<ArrayOp*> ready_;
  int runners_ = 0;
  int computing_ = 0;
  std::unordered_map<RequestId, Reply<Tensor>> readers_;
  emergency::Vector<PendingWait> pending_waits_;
};

}  // namespace troupe::detail
