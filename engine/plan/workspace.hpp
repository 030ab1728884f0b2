#pragma once

#include <span>
#include <vector>

#include "engine/device/device_workspace.hpp"
#include "engine/plan/plan.hpp"
#include "engine/plan/variable_table.hpp"

namespace troupe::detail {

/// The memory of one run of a plan at a time. It knows nothing of threads: an executor calls the
/// stages below in order, and decides who runs which piece. All of its runs use one table of
/// variables. It points into that table, so it must not run after the table's `clear`.
class Workspace {
 public:
  explicit Workspace(const Plan& plan);

  /// Takes the feeds. Outputs of the last run that nobody holds any more are used again.
  void bind_feeds(std::span<Tensor> feeds);
  /// Holds the variables as they are now, which keeps updates from overwriting them. Returns false,
  /// and holds none, if the table has wants.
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
  /// An asynchronous step gets copies, since it may outlive the run.
  std::vector<Tensor> copy_inputs(const Step& step) const;
  void set_output(const Step& step, const Tensor& value);

  /// All the stages at once, for a plan that `is_trivial`. It does not hold the feeds.
  void run_trivial_plan(const Feeds& feeds);

  /// Lets go of the variables that only the steps needed.
  void finish_steps();

  // A commit needs the table to itself from `begin_commit` to `finish_commit`. The first changes
  // nothing, and returns false if the table has wants. A variable that nobody else holds is written
  // in place. The last two cannot throw.
  bool begin_commit(VariableTable& table);
  /// Only with a device, on the thread that has its back end. Later work there sees the result.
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
  /// `table.at(variable)`, which is remembered in `place`.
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
  // Results of asynchronous steps that last to the commit anyway, and so are held and not copied.
  std::vector<int> held_result_slots_;
  std::vector<UpdateCall> update_calls_;
  std::vector<Replacement> replacements_;
  // Where the table has the variables that are read, and those that are written.
  std::vector<Contents*> read_places_;
  std::vector<Contents*> written_places_;
  Tensor version_result_;
  std::int64_t version_ = 0;
  std::unique_ptr<DeviceWorkspace> device_;
  Device other_device_;  // That one's.
};

}  // namespace troupe::detail
