#pragma once

#include "engine/graph/node.hpp"
#include "engine/ops/quantized/quantized.hpp"
#include "engine/ops/tuple_op.hpp"
#include "kernels/core/quantized.hpp"
#include "kernels/core/strips.hpp"

// What the ops of this folder share.
namespace troupe::detail {

/// An op that is its `expand` to all but the CPU's plans.
struct QuantizedOp : Builtin {
  using Builtin::Builtin;

  HalfSupport half_support() const final { return HalfSupport::stored; }
  DeviceSupport device_support() const final { return DeviceSupport::expansion; }

  std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const final {
    return [all = gradients_of_expansion(*this, backward.in, {&backward.gradient, 1})](
               std::size_t operand) { return all[operand]; };
  }
};

/// As `make`. Arrays have no plan that could pack weights, so on them it computes the expansion.
template <class O, class... Parameters>
Value make_quantized(const std::vector<Arg>& operands, Parameters&&... parameters) {
  const auto op = std::make_shared<const O>(std::forward<Parameters>(parameters)...);
  if (node_of(operands[0]).graph->is_imperative())
    return op->expand({operands.begin(), operands.end()})[0];
  return apply_op(op, operands);
}

/// The op of `x`, if it is an `O`.
template <class O>
const O* op_of(const Value& x) {
  return dynamic_cast<const O*>(node_of(x).op.get());
}

inline Value operand_of(const Value& x, std::size_t operand) {
  return handle_of(*node_of(x).inputs[operand]);
}

inline const kernels::QuantizedKernels& quantized_kernels(const KernelSetup& setup) {
  return kernels::quantized_kernels(setup.context->isa);
}

/// The element of an operand that is one i8 or u8.
inline std::int32_t level_at(const void* data, bool is_signed) {
  return is_signed ? std::int32_t{*static_cast<const std::int8_t*>(data)}
                   : *static_cast<const std::uint8_t*>(data);
}

inline kernels::Levels levels_of(LevelRange range, const void* zero, bool is_signed) {
  return {level_at(zero, is_signed), static_cast<std::int32_t>(range.low),
          static_cast<std::int32_t>(range.high)};
}

/// `quantize` of values that have been divided by their scale, in ordinary ops.
Value round_to_levels(const Value& steps, const Value& zero, LevelRange range);

/// The kernel of a packer, which calls `pack(call, number)` for each of `panels`.
template <class Pack>
Kernel pack_panels(const KernelSetup& setup, Index panels, Pack pack) {
  return split(setup, panels, static_cast<double>(setup.in[0].shape.size()),
               [pack](const KernelCall& call, Range range) {
                 for (Index panel = range.begin; panel < range.end; ++panel) pack(call, panel);
               });
}

/// How a product is cut into pieces, each of which has some rows and some strips of columns.
struct Division {
  struct Work {
    Index rows;
    Index columns;
    double cost;
    double weight_cost;  ///< Of reading all the weights, which each part of the rows repeats.
    double input_cost;   ///< Of preparing all the rows, which each part of the columns repeats.
  };

  /// About `wanted` pieces, in the form that takes the least time.
  Division(const Work& work, Index wanted, int threads);

  Index pieces() const { return row_parts * column_parts; }
  Index most_rows() const { return kernels::ceil_div(rows, row_parts); }
  Range rows_of(Index piece) const { return share(rows, row_parts, piece / column_parts); }
  Range columns_of(Index piece) const { return strips.part(column_parts, piece % column_parts); }

  Index rows;
  kernels::Strips strips;
  Index row_parts = 1;
  Index column_parts = 1;
};

/// As `piece_count`, for work in which each piece repeats some of the others'.
Index product_piece_count(const KernelSetup& setup, double cost);

}  // namespace troupe::detail
