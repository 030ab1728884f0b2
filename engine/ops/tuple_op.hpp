#pragma once

#include <span>
#include <vector>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {

/// What `TupleOp::gradients` is told about one use of the op.
struct TupleBackward {
  std::vector<Value> in;
  std::vector<Value> out;
  std::vector<Value> gradients;  ///< One for each result. It is null where it is zero.
  std::vector<bool> is_wanted;   ///< For each operand, whether its gradient will be used.
};

/// An op with a list of results. In a graph it is one node that nobody sees, followed by a node of
/// kind `result` for each result.
///
/// Its kernel finds result `i` at `KernelCall::output_data(i)`. That address is null if the run
/// does not use the result, so a result that only the gradient needs costs nothing in inference.
/// `KernelSetup::out` is the type of the first result.
class TupleOp : public Builtin {
 public:
  TupleOp(std::string_view name, std::size_t results, Attributes attributes = {},
          OperandRoles roles = {})
      : Builtin(name, std::move(attributes), roles), results_(results) {}

  std::size_t results() const { return results_; }

  /// As `infer`, for every result.
  virtual void infer_results(const Operands& in, std::span<TensorType> out) const = 0;
  /// The gradient of each operand, which may be null if it is zero or not wanted. By default it is
  /// that of the op's `expand`.
  virtual std::vector<Value> gradients(const TupleBackward& backward) const;

  TensorType infer(const Operands& /*in*/) const final { return {u8, {0}}; }

 private:
  std::size_t results_;
};

/// The fused gradient of an op that has an `expand`. A subclass only writes the CPU's kernel.
///
/// Its operands are the `operands` operands of `forward`, then the gradients of the first
/// `gradients` results of `forward`, and then anything else that the kernel needs, such as results
/// that `forward` saved. Result `i` is the gradient of operand `differentiated[i]`.
class FusedGradient : public TupleOp {
 public:
  struct Layout {
    std::size_t operands = 0;
    std::size_t gradients = 1;
    std::vector<std::size_t> differentiated{};
  };

  FusedGradient(std::string_view name, std::shared_ptr<const Builtin> forward, Layout layout);

  void infer_results(const Operands& in, std::span<TensorType> out) const override;
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override;
  DeviceSupport device_support() const override { return DeviceSupport::expansion; }
  std::vector<Value> expand(const std::vector<Value>& in) const override;

 private:
  std::shared_ptr<const Builtin> forward_;
  Layout layout_;
};

/// Adds `op` to the graph of `operands`, and returns its results. On arrays, it computes the op's
/// `expand`.
std::vector<Value> apply_tuple_op(const std::shared_ptr<const TupleOp>& op,
                                  const std::vector<Arg>& operands);

/// As `make`, for an op with a list of results.
template <class O, class... Parameters>
std::vector<Value> make_tuple(const std::vector<Arg>& operands, Parameters&&... parameters) {
  return apply_tuple_op(std::make_shared<const O>(std::forward<Parameters>(parameters)...),
                        operands);
}

/// The gradient of each of `in`, found by differentiating `op.expand(in)`. `gradients` has those of
/// the op's first results, and may hold nulls. A gradient that is zero is null.
std::vector<Value> gradients_of_expansion(const Builtin& op, const std::vector<Value>& in,
                                          std::span<const Value> gradients);

}  // namespace troupe::detail
