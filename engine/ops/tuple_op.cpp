#include "engine/ops/tuple_op.hpp"

#include "engine/autodiff/backpropagate.hpp"
#include "engine/graph/node.hpp"
#include "engine/ops/half.hpp"

namespace troupe::detail {

std::vector<Value> TupleOp::gradients(const TupleBackward& backward) const {
  return gradients_of_expansion(*this, backward.in, backward.gradients);
}

FusedGradient::FusedGradient(std::string_view name, std::shared_ptr<const Builtin> forward,
                             Layout layout)
    : TupleOp(name, layout.differentiated.size(),
              Attributes(forward->attributes()).with({"differentiated", layout.differentiated})),
      forward_(std::move(forward)),
      layout_(std::move(layout)) {}

void FusedGradient::infer_results(const Operands& in, std::span<TensorType> out) const {
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = in[layout_.differentiated[i]];
}

void FusedGradient::infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const {
  for (std::size_t i = 0; i < out.size(); ++i) out[i].shape = in[layout_.differentiated[i]].shape;
}

std::vector<Value> FusedGradient::expand(const std::vector<Value>& in) const {
  const std::span operands = std::span(in).first(layout_.operands);
  const std::vector<Value> all =
      gradients_of_expansion(*forward_, {operands.begin(), operands.end()},
                             std::span(in).subspan(layout_.operands, layout_.gradients));
  std::vector<Value> results;
  results.reserve(layout_.differentiated.size());
  for (const std::size_t operand : layout_.differentiated)
    results.push_back(all[operand] ? all[operand] : full_like(in[operand], 0));
  return results;
}

std::vector<Value> apply_tuple_op(const std::shared_ptr<const TupleOp>& op,
                                  const std::vector<Arg>& operands) {
  if (const std::optional<WidenedOperands> wide = widen_for(*op, operands)) {
    std::vector<Value> results = apply_tuple_op(op, wide->operands);
    for (Value& result : results) result = rounded(result, wide->dtype);
    return results;
  }
  Node node = describe(op, operands);
  GraphData* graph = node.graph;
  if (graph->is_imperative()) return op->expand({operands.begin(), operands.end()});
  return results_of(node_of(graph->add(std::move(node))));
}

std::vector<Value> gradients_of_expansion(const Builtin& op, const std::vector<Value>& in,
                                          std::span<const Value> gradients) {
  // One value may be given for two operands, and each must get its own gradient.
  std::vector<Value> operands;
  operands.reserve(in.size());
  for (const Value& operand : in) operands.push_back(operand.graph().enter(operand));
  const std::vector<Value> results = op.expand(operands);
  return backpropagate(std::span(results).first(gradients.size()), gradients, operands);
}

}  // namespace troupe::detail
