#pragma once

#include <vector>

#include "engine/graph/node.hpp"
#include "engine/ops/lowering.hpp"

namespace troupe::detail {

class ConstantCache;

/// A slot, and the size of its contents.
struct Buffer {
  int slot = -1;
  Index bytes = 0;
};

/// The part of a bound block that runs on a device. A slot can have an address on the host, on the
/// device, or both.
struct DevicePlan {
  struct Op {
    const Node* origin;
    std::vector<Buffer> reads;
    Buffer result;
    Buffer scratch;
    std::vector<Lowering::Launch> launches;
  };
  /// A sequence of ops that the GPU runs without waiting for the host.
  ///
  /// Everything that a segment exchanges with the host is contiguous in the arena, and has the same
  /// offsets in pinned memory: first the uploads, then a `Refusal`, then the downloads. So one copy
  /// to the GPU sends the uploads and clears the refusal, and one copy back fetches the refusal and
  /// the downloads.
  struct Segment {
    std::vector<Op> ops;
    std::vector<Buffer> uploads;
    std::vector<Buffer> downloads;
    Index launches = 0;
    /// Whether the host waits for the GPU to finish the segment. It need not if the segment
    /// exchanges nothing with the host, and its results stay on the GPU. Such a segment has no
    /// `Refusal`, and ends as soon as its kernels are in the compute stream.
    bool is_awaited = true;
    // Offsets in the arena.
    Index begin = 0;
    Index refusal = 0;
    Index end = 0;
  };
  struct Constant {
    int slot;
    Tensor value;
    Origin origin;
  };

  Ledger* ledger = nullptr;
  ConstantCache* constant_cache = nullptr;
  bool may_replay = true;
  std::vector<Segment> segments;  ///< Each begins after the one before has ended.
  std::vector<Constant> constants;
  /// The slots of the block's inputs and outputs, with `PlanOptions::registers_on_device`. The
  /// workspace gives their addresses.
  std::vector<int> resident;
  std::vector<Index> offsets;  ///< Each slot's offset in the arena, or -1 if it is elsewhere.
  Index arena_bytes = 0;
  /// Whether an update reads an uploaded tensor. The next run's upload overwrites that tensor, and
  /// so must wait for the commit.
  bool commit_reads_uploads = false;
};

}  // namespace troupe::detail
