#include <troupe/op.hpp>

#include "engine/graph/node.hpp"
#include "engine/ops/half.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {

using detail::fail;

const TensorType& Operands::operator[](std::size_t operand) const {
  if (operand >= size())
    fail(Errc::invalid_argument, "there is no operand {} among {}", operand, size());
  return types_[operand];
}

void Operands::require_rank(std::size_t operand, int rank) const {
  if ((*this)[operand].shape.rank() != rank) {
    fail(Errc::shape_mismatch, "operand {} is {}, but must have {} dimensions", operand,
         types_[operand], rank);
  }
}

std::optional<std::span<const std::int64_t>> Operands::sizes(std::size_t operand) const {
  const auto count = static_cast<std::size_t>((*this)[operand].shape.size());
  if (count == 0) return std::span<const std::int64_t>();
  if (operand >= sizes_.size() || sizes_[operand] == nullptr) return std::nullopt;
  return std::span(sizes_[operand], count);
}

DType Operands::common_dtype() const {
  for (const TensorType& type : types_) {
    if (type.dtype != types_[0].dtype) {
      fail(Errc::type_mismatch, "{} and {} have different element types. Cast one of them",
           types_[0], type);
    }
  }
  return (*this)[0].dtype;
}

Value Op::gradient(const Backward& /*backward*/, std::size_t operand) const {
  fail(Errc::no_gradient,
       "it has no gradient for operand {}. stop_gradient treats a value as constant", operand);
}

Value apply_op(std::shared_ptr<const Op> op, const std::vector<Arg>& operands) {
  if (const auto wide = op ? detail::widen_for(*op, operands) : std::nullopt)
    return detail::rounded(apply_op(std::move(op), wide->operands), wide->dtype);
  detail::Node node = detail::describe(std::move(op), operands);
  detail::GraphData* graph = node.graph;
  return graph->add(std::move(node));
}

}  // namespace troupe
