#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "engine/plan/draft.hpp"

namespace troupe::detail {

/// Adds values to a draft, and returns their positions. With `PlanOptions::optimize`, it merges
/// equal values, turns ops on constants into constants, and packs weights. It also decides where
/// each op runs: when the plan is bound, on the CPU or on the GPU.
class Simplifier {
 public:
  /// A constant of up to this size is computed at once, and an op may be early.
  static constexpr Index small_bytes = 1024;
  /// Such a constant is computed at once only from operands of up to this size.
  static constexpr Index largest_at_hand_bytes = 64 * small_bytes;

  explicit Simplifier(Draft& draft) : draft_(draft), options_(draft.plan.options) {}

  /// Adds `item` as it is.
  int add(Draft::Item item);
  int add_constant(const Node& node);
  /// A large constant of the graph is known by its `identity`, and any other by its elements.
  /// `value` is null if an earlier plan has taken it.
  int add_constant(const Node& origin, const Tensor& value, std::uintptr_t identity = 0);
  /// `type` may be another shape of the variable's size.
  int add_variable(const Node& node, const TensorType& type);
  /// `item` has its op, its operands and its symbolic type.
  int add_op(Draft::Item item);
  /// The results follow the op.
  int add_tuple_op(Draft::Item item, std::vector<Symbolic> results);

 private:
  const Draft::Item& at(int value) const { return draft_.values[value]; }
  int add_once(std::string key, Draft::Item item);
  std::string key_of(const Draft::Item& item) const;
  bool are_operands_known(const Draft::Item& item) const;
  bool is_view(const Draft::Item& item) const;
  /// Whether a fold is small enough to be computed while the plan is drafted.
  bool is_folded_at_once(const Draft::Item& item) const;
  bool may_fail_unused(const Draft::Item& item) const;
  bool is_foldable(const Draft::Item& item) const;
  bool is_early(const Draft::Item& item) const;
  /// Returns -1 if computing it fails, which is left for a run that needs it to report.
  int fold(Draft::Item item);
  int unfolded_depth_of(const Draft::Item& item) const;
  /// `value` as a constant if it has an `unfolded_depth`, however large it is.
  int folded_anyway(int value);
  void pack_weights(Draft::Item& item);

  Draft& draft_;
  const PlanOptions& options_;
  std::unordered_map<std::string, int> values_by_key_;
  std::unordered_map<int, int> folded_anyway_;
  BindMemory memory_;
};

}  // namespace troupe::detail
