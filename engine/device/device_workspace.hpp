#pragma once

#include <span>
#include <vector>

#include "engine/device/constant_cache.hpp"
#include "engine/device/transfer.hpp"
#include "engine/plan/plan.hpp"

namespace troupe::detail {

/// What a `Workspace` has on its device. For each segment in turn, an executor calls `stage`, has
/// `issue` called by the thread that has the back end, and calls `unstage` when the device is done.
class DeviceWorkspace {
 public:
  /// What giving work to the device takes.
  struct Demand {
    bool may_block;
    Index commands;
  };

  /// `host` is the workspace's table of addresses. This one's memory comes with the first `issue`.
  DeviceWorkspace(const Plan& plan, std::span<void* const> host);

  void* address(int slot) const { return addresses_[slot]; }
  /// Holds a variable's contents, until they are replaced by null.
  void hold(int slot, Tensor contents);

  Demand stage(int index);
  void issue(int index, PinnedPool& pinned);
  /// Throws if a kernel has refused an operand.
  void unstage(int index);
  /// For the updates, which come after the last segment.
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
    std::uint64_t moves = 0;  // As `moves_`, at its last run.
    // A recording is made after `warm_up_runs` runs with no move. Each that is wasted doubles that.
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
  // It keeps the back end, which must outlive the members below.
  std::shared_ptr<Ledger> ledger_;
  device::Backend& backend_;
  std::vector<void*> addresses_;
  std::vector<Tensor> held_;  // By slot.
  std::uint64_t moves_ = 0;   // How often a variable has been found at a new address.
  Tensor arena_;              // The libraries' workspace is at its end.
  PinnedPool::Block pinned_;
  std::vector<std::shared_ptr<const ConstantCache::Copy>> constants_;
  Transfer constant_upload_;
  std::vector<Segment> segments_;
  bool upload_must_wait_ = true;  // For the arena's allocation, or for a commit that reads it.
  bool has_committed_ = false;
};

}  // namespace troupe::detail
