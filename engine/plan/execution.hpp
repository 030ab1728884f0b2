#pragma once

#include <deque>
#include <span>
#include <vector>

#include "engine/plan/control_run.hpp"
#include "engine/plan/variable_access.hpp"
#include "engine/plan/workspace.hpp"

namespace troupe::detail {

/// Takes one run at a time through the stages of a plan. It keeps each block bound to the shapes of
/// the last run, and knows nothing of threads. An executor calls `start`, has the variables read,
/// computes the steps of each workspace that `advance` gives, has the updates committed, takes the
/// fetches, and calls `release`.
class Execution {
 public:
  explicit Execution(const Plan& plan);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  const Plan& plan() const { return plan_; }

  /// Moves the tensors out of `feeds`. `memory` must be this run's alone until `release`.
  void start(std::span<Tensor> feeds, WorkingMemory& memory);
  /// The first `count` registers, which are added if need be. This is only for an `OpPlan`.
  std::span<Register> registers(std::size_t count);
  /// Ends the block in progress, and begins the next. Returns null after the last.
  Workspace* advance();
  /// Which of the plan's blocks `advance` last gave.
  std::size_t block_in_progress() const { return block_; }

  /// A whole run in one call, if these feeds make the plan trivial. Otherwise it returns false. The
  /// plan must have one block and no variables. No reference to the feeds is kept.
  bool try_trivial_run(const Feeds& feeds, WorkingMemory& memory);
  /// Whether the plan is of that kind, and was trivial in the last run.
  bool was_trivial() const;

  VariableAccess& variables() { return variables_; }
  /// Call it once for each fetch, in order.
  Tensor fetch(std::size_t index);
  /// Lets go of all tensors, after a run that ended in any way.
  void release() noexcept;
  /// Forgets how the blocks were bound, so that their instructions may change. Call `release`
  /// first.
  void unbind() noexcept;

 private:
  /// A body in progress.
  struct Position {
    const Body* body;
    std::size_t stage;
  };
  struct Fetch {
    int place;
    bool is_last_use;  ///< Whether nothing needs the register afterwards.
  };

  void require_fit(std::size_t feed, const TensorType& type) const;
  void end_stage();
  void enter(int body);
  Workspace* begin_stage(const Stage& stage);
  template <class Call>
  void with_control(const Stage& stage, Call call);

  const Plan& plan_;
  std::vector<Register> registers_;
  std::deque<Workspace> workspaces_;
  /// One for each branch or loop, at the position of its first body.
  std::vector<std::optional<ControlRun>> controls_;
  std::vector<Fetch> fetches_;
  VariableAccess variables_;
  WorkingMemory* memory_ = nullptr;
  std::vector<Position> positions_;  // The innermost is last.
  Workspace* workspace_ = nullptr;   // In progress.
  std::size_t block_ = 0;
  bool has_run_ = false;
};

}  // namespace troupe::detail
