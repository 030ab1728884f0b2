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

/// Runs the ops on one device's arrays, each as soon as its operands are done. It may be used from
/// any thread. Like a session, it is called under a short lock on the caller's thread, and not by
/// message.
///
/// The engine keeps its own list of ready ops, and submits `Runner` runnables to the scheduler to
/// work through the list. The reason is the limit on ops in flight: a worker that reaches the limit
/// must not block, and with this list it can compute earlier ops itself.
class ArrayEngine final : public Service {
 public:
  /// `device` is the GPU that holds the arrays, or null for the CPU.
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

  /// Returns once the op is in flight. At the limit on ops in flight, it first waits or computes
  /// earlier ops, as `Array` describes.
  void submit(std::unique_ptr<ArrayOp> op);
  void read(const std::shared_ptr<Contents>& contents, Reply<Tensor>& reply);
  /// Answers when the ops now in flight have finished and released their operands.
  void settle(Reply<void>& reply);

  void withdraw(RequestId id) override;
  void stop(Reply<void> reply) override;

 private:
  class Runner;
  using Lock = std::unique_lock<std::mutex>;

  /// A caller of `settle`, or a caller of `submit` that is blocked by the limit.
  struct PendingWait {
    // The caller waits for the ops up to this sequence number or, if it is 0, for room.
    std::uint64_t sequence;
    Reply<void> reply;
  };

  void add_details(ActorSnapshot& snapshot) const override;
  void start_async(ArrayOp& op);

  // The functions below are called with the lock held. Those that take a `Lock&` may release it for
  // a while.
  void make_room(Lock& lock);
  bool has_ample_room() const;

  /// Submits one more `Runner`, if ops are ready, every runner is computing, and a thread is left.
  void add_runner_if_needed();
  /// Runs one piece of the first ready op, and returns the estimated cost in nanoseconds.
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
  std::map<std::uint64_t, std::unique_ptr<ArrayOp>> in_flight_;  // By sequence number.
  std::uint64_t last_sequence_ = 0;
  emergency::Deque<ArrayOp*> ready_;
  int runners_ = 0;
  int computing_ = 0;
  std::unordered_map<RequestId, Reply<Tensor>> readers_;
  emergency::Vector<PendingWait> pending_waits_;
};

}  // namespace troupe::detail
