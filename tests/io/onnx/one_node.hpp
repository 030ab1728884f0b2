#pragma once

#include "io/onnx/call.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {

/// Converts one ONNX node, and computes its first result. A null operand is left out. If `feeds`
/// is true, the operands are fed, and the axes of the first are open. Otherwise they are constants.
inline Tensor run_node(const detail::onnx::NodeProto& node, const std::vector<Tensor>& operands,
                       bool feeds, std::int64_t opset) {
  detail::onnx::ImportBudget budget({});
  detail::onnx::ValueFolder folder(budget);
  detail::onnx::Call call{node, opset, Graph(), {}, folder, budget};
  Feeds fed;
  for (const Tensor& operand : operands) {
    if (!operand || !feeds) {
      call.operands.push_back(operand ? call.constant(operand) : detail::onnx::Item());
      continue;
    }
    const Shape shape =
        fed.empty() ? Shape(detail::Dims(operand.shape().rank(), any_dim)) : operand.shape();
    fed.push_back({call.graph.input(std::to_string(fed.size()), operand.dtype(), shape), operand});
    call.operands.emplace_back(fed.back().value);
  }
  return evaluate(detail::onnx::find_converter(node.op)->convert(call).at(0).values.at(0), fed);
}

}  // namespace troupe::test
