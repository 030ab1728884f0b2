#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/services/arrays/op_frame.hpp"

namespace troupe::detail {

class ScopeGraph;

/// Runs the ops on one device's arrays, each as soon as its operands are done. It may be used from
/// any thread. Like a session, it is called under a short lock on the caller's thread, and not by
/// message.
///
/// Each op is a plan of its own, which an `OpFrame` runs. The engine decides only when an op may
/// start, limits the ops in flight, and answers reads and settles. All of its work goes through a
/// `WorkQueue`, because a worker that reaches the limit must not block, and computes earlier ops
/// instead.
class ArrayEngine final : public Service {
 public:
  /// `device` is the GPU that holds the arrays, or null for the CPU.
  ArrayEngine(Place place, int max_ops, std::shared_ptr<DeviceActor> device = nullptr);

  const std::shared_ptr<DeviceActor>& device() const { return device_; }

  /// Stopping releases the arrays of `root`.
  void set_root(std::weak_ptr<ScopeGraph> root) { root_ = std::move(root); }
  std::size_t next_id() { return ++ids_; }
  /// Throws once the engine is stopping.
  void require_running() const;

  /// Returns once the op is in flight. At the limit on ops in flight, it first waits or computes
  /// earlier ops, as `Array` describes.
  void submit(std::unique_ptr<ArrayOp> op);
  /// As `submit`, for an array whose contents `transfer` writes to the op's `value`.
  void upload(std::unique_ptr<ArrayOp> op, Transfer transfer);
  void read(const std::shared_ptr<Contents>& contents, Reply<Tensor>& reply);
  /// Answers when the ops now in flight have finished and released their operands.
  void settle(Reply<void>& reply);

  void withdraw(RequestId id) override;
  void stop(Reply<void> reply) override;

 private:
  friend ArrayOp;
  using Lock = std::unique_lock<std::mutex>;

  /// A caller of `settle`, or a caller of `submit` that is blocked by the limit.
  struct PendingWait {
    // The caller waits for the ops up to this sequence number or, if it is 0, for room.
    std::uint64_t sequence;
    Reply<void> reply;
  };

  void add_details(ActorSnapshot& snapshot) const override;
  void wait_for_room();
  /// Runs an op whose operands are done or, if one of them has failed, passes that failure on.
  void start(ArrayOp& op) noexcept;
  /// Publishes the op's result, and destroys the op.
  void finish(ArrayOp& op) noexcept;

  // The functions below are called with the lock held. Those that take a `Lock&` may release it for
  // a while.
  /// Moves `op` among those in flight. If that fails, the caller still owns it.
  ArrayOp& admit(std::unique_ptr<ArrayOp>& op, Lock& lock);
  void make_room(Lock& lock);
  bool has_ample_room() const;
  void answer_waits(Lock& lock);

  std::size_t max_ops_;
  std::shared_ptr<DeviceActor> device_;
  std::weak_ptr<ScopeGraph> root_;
  std::atomic<std::size_t> ids_ = 0;
  std::atomic<bool> is_stopping_ = false;
  WorkQueue queue_;
  OpFramePool frames_;

  mutable std::mutex mutex_;
  boost::intrusive::list<ArrayOp> in_flight_;  // The oldest first. The engine owns them.
  std::uint64_t last_sequence_ = 0;
  std::unordered_map<RequestId, Reply<Tensor>> readers_;
  emergency::Vector<PendingWait> pending_waits_;
};

}  // namespace troupe::detail
