#pragma once

#include <unordered_map>

#include "engine/graph/node.hpp"
#include "io/onnx/import_budget.hpp"

namespace troupe::detail::onnx {

/// Computes, during an import, the values that are the same in every run.
class ConstantFolder {
 public:
  explicit ConstantFolder(ImportBudget& budget) : budget_(budget) {}

  /// The elements of `value` if they follow from constants and known lengths, and otherwise null.
  Tensor known(const Value& value);
  /// A constant in place of `value` if that is small and known, and otherwise `value` itself. Large
  /// values are left for the plan, which computes them on many threads and does not keep them.
  Value folded(const Value& value);

 private:
  bool is_computable(const Node& node);

  ImportBudget& budget_;
  std::unordered_map<const Node*, bool> is_computable_;
};

}  // namespace troupe::detail::onnx
