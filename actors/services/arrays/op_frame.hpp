#pragma once

#include <optional>

#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/services/arrays/array_op.hpp"
#include "actors/services/executor/frame.hpp"

namespace troupe::detail {

/// A `Frame` whose plan is rewritten for each op on arrays that it runs.
class OpFrame : public boost::intrusive::list_base_hook<> {
 public:
  /// `device` is null on the CPU.
  OpFrame(const Actor& owner, DeviceActor* device, WorkQueue& queue);

  /// Starts computing `op` on the calling thread, and runs `op` again when that has ended. Its
  /// operands must be done.
  void run(ArrayOp& op) noexcept;
  /// Returns the op's error, or else sets `value`. The frame then holds nothing of the op.
  std::exception_ptr take_result(Tensor& value) noexcept;

  RunControl control;

 private:
  Ledger* host_ledger_;  // For what an op on a GPU's arrays keeps on the host. Null on the CPU.
  OpPlan plan_;
  std::optional<WorkingMemory> memory_;
  std::span<Register> registers_;  // Those of the operands and the result.
  Frame frame_;
};

/// Lends frames to the ops of one `ArrayEngine`. It may be used from any thread.
class OpFramePool {
 public:
  OpFramePool(const Actor& owner, DeviceActor* device, WorkQueue& queue)
      : owner_(owner), device_(device), queue_(queue) {}
  OpFramePool(const OpFramePool&) = delete;
  OpFramePool& operator=(const OpFramePool&) = delete;
  ~OpFramePool() { idle_.clear_and_dispose(std::default_delete<OpFrame>()); }

  OpFrame& take();
  void give_back(OpFrame& frame) noexcept;
  /// Cancels the ops of the frames that are lent now, and of all that are lent later.
  void cancel_all();

 private:
  const Actor& owner_;
  DeviceActor* device_;
  WorkQueue& queue_;
  BriefMutex mutex_;
  boost::intrusive::list<OpFrame> idle_;  // The most recently used first, since it is in cache.
  boost::intrusive::list<OpFrame> lent_;
  bool is_cancelled_ = false;
};

}  // namespace troupe::detail
