#pragma once

#include <span>
#include <vector>

#include "engine/device/constant_cache.hpp"
#include "engine/device/device_plan.hpp"
#include "engine/device/transfer.hpp"
#include "engine/plan/plan.hpp"

namespace troupe::detail {

/// The part of a `Workspace` that is on a GPU. An executor makes three calls for each segment in
/// turn. `stage` copies the segment's inputs to pinned memory. `issue` gives the work to the GPU,
/// and must be called by the thread that is using the back end. Once the GPU has finished,
/// `unstage` copies the results out of pinned memory.
class DeviceWorkspace {
 public:
  /// What the next `issue` or commit will ask of the back end: whether it may block, and about how
  /// many commands it adds to the GPU's queue.
  struct Demand {
    bool may_block;
    Index commands;
  };

  /// `host` is the `Workspace`'s table of addresses. No GPU memory is allocated until the first
  /// `issue`.
  DeviceWorkspace(const Plan& whole, const DevicePlan& plan, std::span<void* const> host);

  using Constants = std::vector<std::shared_ptr<const ConstantCache::Copy>>;
  /// The constants that it has uploaded. They stay on the GPU for as long as they are held.
  const Constants& constants() const { return constants_; }

  void* address(int slot) const { return addresses_[slot]; }
  /// Holds a variable's contents on the GPU, until it is called again with a null tensor.
  void hold(int slot, Tensor contents);

  /// For a segment that is not awaited, the answer leaves out whether its own kernels may block.
  Demand stage(int index);
  void issue(int index, PinnedPool& pinned);
  /// Throws if a kernel has refused an operand.
  void unstage(int index);
  /// Call this before launching the updates, which come after the last segment.
  Demand note_commit();

 private:
  struct Launch {
    const DevicePlan::Op* op;
    const Lowering::Launch* launch;
    std::unique_ptr<device::LibraryCall> call;
  };
  struct Segment {
    std::vector<Launch> launches;
    std::unique_ptr<device::Recording> recording{};
    bool has_run = false;
    std::uint64_t moves = 0;  // The value of `moves_` when the segment last ran.
    // A recording has addresses built in, so it is discarded when a variable moves. The segment is
    // recorded after `warm_up_runs` runs in which nothing moved, and each recording that is
    // discarded or fails doubles that number.
    int steady_runs = 0;
    int warm_up_runs = 1;
  };

  void set_up(PinnedPool& pinned);
  void copy_uploads(const DevicePlan::Segment& segment) const;
  bool is_due_for_recording(const Segment& segment) const;
  void launch_all(const Segment& segment, Index refusal) const;
  void* in_arena(Index offset) const;

  const Plan& whole_;
  const DevicePlan& plan_;
  std::span<void* const> host_;
  // The ledger keeps the back end alive, which must outlive the members below.
  std::shared_ptr<Ledger> ledger_;
  device::Backend& backend_;
  std::vector<void*> addresses_;
  std::vector<Tensor> held_;  // By slot.
  std::uint64_t moves_ = 0;   // How often a variable has been found at a new address.
  Tensor arena_;              // Ends with the workspace of cuBLAS and cuDNN.
  PinnedPool::Block pinned_;
  Constants constants_;
  Transfer constant_upload_;
  std::vector<Segment> segments_;
  // Whether the next upload must wait for the compute stream, which is allocating the arena or
  // running a commit that reads it.
  bool upload_must_wait_ = true;
  bool has_committed_ = false;
};

}  // namespace troupe::detail
