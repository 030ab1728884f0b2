#pragma once

#include <span>
#include <vector>

#include "engine/device/device_workspace.hpp"
#include "engine/plan/plan.hpp"
#include "engine/plan/variable_table.hpp"

namespace troupe::detail {

/// The memory in which a plan runs, for one run at a time. It knows nothing of threads: an executor
/// calls the functions below in order, and decides which thread computes which piece.
///
/// All runs in one workspace must use the same `VariableTable`. The workspace keeps pointers into
/// that table, so it must not run again after the table's `clear`.
class Workspace {
 public:
  explicit Workspace(const Plan& plan);

  /// Moves the tensors out of `feeds`, and allocates the outputs. An output of the last run is
  /// reused if nobody holds it any more.
  void bind_feeds(std::span<Tensor> feeds);
  /// Takes a reference to each variable's current contents, which keeps other runs' updates from
  /// overwriting them in place. If a variable is not on the device that needs it, this holds
  /// nothing and returns false, and the table has a `CopyRequest`.
  bool bind_variables(VariableTable& table);

  void compute(const Step& step, std::int64_t piece, int lane) const {
    void* scratch = nullptr;
    if (step.scratch >= 0) {
      scratch =
          static_cast<std::byte*>(addresses_[step.scratch]) + (lane * step.lane_scratch_bytes());
    }
    step.kernel.compute(KernelCall(step.binding, addresses_.data(), piece, scratch));
  }
  void* address(int slot) const { return addresses_[slot]; }
  /// For a plan that has a part on a device.
  DeviceWorkspace& device() { return *device_; }
  /// The operands of an asynchronous step. Those in the arena are copied, since the step may
  /// outlive the run.
  std::vector<Tensor> copy_inputs(const Step& step) const;
  void set_output(const Step& step, const Tensor& value);

  /// A whole run in one call, for a plan that `is_trivial`. It keeps no reference to the feeds.
  void run_trivial_plan(const Feeds& feeds);

  /// Lets go of the variables that only the steps needed.
  void finish_steps();

  // A commit applies the plan's updates, and needs exclusive use of the table from `begin_commit`
  // to `finish_commit`. Whatever can fail happens in `begin_commit`, which changes no variable, and
  // which returns false if the table has a `CopyRequest`. `write_commit` and `finish_commit` cannot
  // throw. A variable is written in place if nobody else holds its contents.
  bool begin_commit(VariableTable& table);
  /// Launches the updates on the plan's GPU, from the thread that is using its back end. Work that
  /// is given to the GPU later sees the new values.
  void launch_commit() const;
  void write_commit(std::int64_t piece) const;
  void finish_commit(VariableTable& table);

  Tensor fetch(std::size_t index);
  /// Lets go of the feeds and the variables, after a run that ended in any way.
  void release();

  /// The table's version when the variables were bound or, after a commit, the new one.
  std::int64_t version() const { return version_; }

 private:
  using Contents = VariableTable::Contents;

  struct Replacement {
    Tensor* variable;
    Tensor value;
  };

  void hold(int slot, Tensor value);
  void renew_outputs();
  /// `table.at(variable)`, cached in `place`.
  static Contents& look_up(VariableTable& table, const Node& variable, Contents*& place);
  Device device_of_target(const UpdateStep& update, std::size_t target) const {
    return target < update.kernel.device_targets ? other_device_ : Device::cpu();
  }
  bool has_targets(VariableTable& table);
  void let_go(const Plan::VariableRead& read);

  const Plan* plan_;
  Tensor arena_;
  std::vector<void*> addresses_;
  std::vector<Tensor> held_;  // By slot.
  std::size_t feeds_ = 0;
  // Results of asynchronous steps that an update reads. They must last until the commit anyway, so
  // they are held as they are, and not copied into the arena.
  std::vector<int> held_result_slots_;
  std::vector<UpdateCall> update_calls_;
  std::vector<Replacement> replacements_;
  // The table's entries for the variables that the plan reads, and for those that it writes.
  std::vector<Contents*> read_places_;
  std::vector<Contents*> written_places_;
  Tensor version_result_;
  std::int64_t version_ = 0;
  std::unique_ptr<DeviceWorkspace> device_;
  Device other_device_;  // The GPU of `device_`.
};

}  // namespace troupe::detail
