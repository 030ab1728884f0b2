#pragma once

#include <unordered_map>

#include "engine/graph/node.hpp"
#include "io/onnx/import_budget.hpp"

namespace troupe::detail::onnx {

/// Computes, during an import, the values that are the same in every run.
class ValueFolder {
 public:
  explicit ValueFolder(ImportBudget& budget) : budget_(budget) {}

  /// The elements of `value` if they follow from constants and known lengths, and otherwise null.
  Tensor known(const Value& value);
  /// A constant in place of `value` if that is known and cheap, and otherwise `value` itself. Large
  /// values are left for the plan, whose work is limited by its session's memory scope.
  Value folded(const Value& value);

 private:
  /// What it takes to find a value's elements, in increasing order.
  enum class Effort : std::uint8_t { none, small_ops, large_ops, a_run };

  Effort effort_of(const Node& node);
  /// The efforts of the node's inputs must be known.
  Effort effort_from_inputs(const Node& node) const;
  Tensor compute(const Node& node);

  ImportBudget& budget_;
  std::unordered_map<const Node*, Effort> efforts_;
};

}  // namespace troupe::detail::onnx
