#pragma once

#include <string>
#include <vector>

#include "engine/plan/plan.hpp"

// `Draft` is the form in which the passes of the compiler hand a plan to each other. They run in
// this order: `Drafter`, `mark_needs`, `ConstantFolder` and `cut_into_stages`.
namespace troupe::detail {

/// The values of all the bodies in one list, each after those that it uses.
struct Draft {
  /// Its `operands` and `reads` are positions in `values`. A constant with an `op` and no
  /// `constant` has yet to be folded.
  struct Item : Instruction {
    Symbolic symbolic{};
    int body = 0;  ///< Constants and variables belong to every body, and have -1.
    /// For a large constant, a text that identifies its contents to the `FoldCache`, or nothing.
    std::string key{};
    const ControlOp* control = nullptr;
    int first_body = -1;
    /// Whether binding must call the op's `infer`. Otherwise its type is known, or is not needed.
    bool is_inferred = false;
    /// Whether its symbolic elements have passed through i32, so that the real ones may have
    /// wrapped.
    bool may_wrap = false;
    /// For an op that was not folded although it depends only on constants, the length of the
    /// longest chain of such ops that ends in it. Otherwise 0.
    int unfolded_depth = 0;
  };
  struct Outline {
    std::vector<int> parameters;
    std::vector<int> results;
  };

  /// Whether it is the result of a branch or a loop.
  bool is_control_result(const Item& item) const {
    return item.kind == Node::Kind::result && values[item.operands[0]].control != nullptr;
  }

  Plan plan;  ///< So far it has only its options, its feeds, and what it keeps alive.
  std::vector<Item> values;
  std::vector<Outline> bodies;
};

/// Sets `is_inferred` and `is_computed` on all that the fetches need.
void mark_needs(Draft& draft);

/// Divides the needed values into blocks, and gives registers to those that pass between them.
Plan cut_into_stages(Draft draft);

/// The kernel that computes a constant of the draft from its operands, which must be known.
Kernel prepare_fold(const Draft& draft, const Draft::Item& item, BindMemory& memory);

}  // namespace troupe::detail
