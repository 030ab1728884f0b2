#pragma once

#include <vector>

#include "engine/plan/variable_table.hpp"
#include "engine/plan/workspace.hpp"

namespace troupe::detail {

/// How the runs of one `Execution` read and update variables. All of them must use the same
/// `VariableTable`. This keeps pointers into that table, so it must not be used after the table's
/// `clear`.
class VariableAccess {
 public:
  /// `last` is the workspace of the plan's updates, and is null if it has none.
  VariableAccess(const Plan& plan, std::span<Register> registers, const Workspace* last);

  /// Puts each variable's current contents in its registers, which keeps other runs' updates from
  /// overwriting them in place. If a variable is not on the device that needs it, this holds
  /// nothing and returns false, and the table has a `CopyRequest`.
  bool read(VariableTable& table);
  /// Lets go of the variables that only the steps needed.
  void finish_reading() noexcept;

  // A commit applies the plan's updates, and needs exclusive use of the table from `begin_commit`
  // to `finish_commit`. Whatever can fail happens in `begin_commit`, which changes no variable, and
  // which returns false if the table has a `CopyRequest`. `write_commit` and `finish_commit` cannot
  // throw. A variable is written in place if nobody else holds its contents.
  bool begin_commit(VariableTable& table);
  /// The part of the updates' workspace that is on a GPU, or null.
  DeviceWorkspace* device() const { return last_->device(); }
  /// Launches the updates on the plan's GPU, from the thread that is using its back end. Work that
  /// is given to the GPU later sees the new values.
  void launch_commit() const;
  void write_commit(Index piece) const;
  void finish_commit(VariableTable& table);

  /// The table's version when the variables were read or, after a commit, the new one.
  std::int64_t version() const { return version_; }
  /// `version`, which is what an update gives.
  Tensor version_result();
  /// Lets go of all contents, after a run that ended in any way.
  void release() noexcept;

 private:
  using Contents = VariableTable::Contents;

  struct Replacement {
    Tensor* variable;
    Tensor value;
  };

  /// `table.at(variable)`, cached in `place`.
  static Contents& look_up(VariableTable& table, const Node& variable, Contents*& place);
  Device device_of_target(const UpdateStep& update, std::size_t target) const {
    return target < update.kernel.device_targets ? other_device_ : Device::cpu();
  }
  bool has_targets(VariableTable& table);

  const Plan& plan_;
  std::span<Register> registers_;
  const Workspace* last_;
  std::vector<UpdateCall> update_calls_;
  std::vector<Replacement> replacements_;
  // The table's entries for the variables that the plan reads, and for those that it writes.
  std::vector<Contents*> read_places_;
  std::vector<Contents*> written_places_;
  Tensor version_result_;
  std::int64_t version_ = 0;
  Device other_device_;  // The plan's GPU.
};

}  // namespace troupe::detail
