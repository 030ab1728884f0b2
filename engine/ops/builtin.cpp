#include "engine/ops/builtin.hpp"

#include <algorithm>

#include "engine/graph/node.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

std::vector<Value> Builtin::expand(const std::vector<Value>& /*in*/) const {
  fail(Errc::unsupported, "{} cannot be written as other ops", name());
}

void Builtin::lower(const KernelSetup& /*setup*/, Lowering& /*lowering*/) const {
  fail(Errc::unsupported, "{} has no kernel for a GPU", name());
}

int broadcast_axis(SymbolicOperands in, OperandAxis from) {
  return from.axis + std::ranges::max(in, {}, &Symbolic::rank).rank() - in[from.operand].rank();
}

std::vector<Dim> broadcast_elements(const Symbolic& from, const Shape& to) {
  std::vector elements(to.size(), Dim::unknown());
  if (!from.elements) return elements;
  const kernels::Walk<1> walk(to.dims(), {broadcast_strides(from.type().shape, to.rank())});
  for (Index i = 0; i < to.size(); ++i) elements[i] = (*from.elements)[walk.at(i)[0]];
  return elements;
}

void Elementwise::infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const {
  const TensorType type = out[0].type();
  const auto is_followed = [](const Symbolic& operand) { return operand.elements.has_value(); };
  if (!has_followed_elements(type) || std::ranges::none_of(in, is_followed)) return;
  std::vector<std::vector<Dim>> operands;
  for (const Symbolic& operand : in) operands.push_back(broadcast_elements(operand, type.shape));
  out[0].elements.emplace();
  for (Index i = 0; i < type.shape.size(); ++i) {
    std::vector<Dim> each;
    each.reserve(operands.size());
    for (const std::vector<Dim>& operand : operands) each.push_back(operand[i]);
    out[0].elements->push_back(infer_element(each));
  }
}

void compute_pieces(const Kernel& kernel, std::span<const Tensor> operands, const Tensor& result,
                    const Tensor& scratch, Range pieces) {
  std::vector<int> inputs;
  std::vector<TensorType> types;
  std::vector<void*> addresses{mutable_data(result)};
  for (const Tensor& operand : operands) {
    inputs.push_back(static_cast<int>(addresses.size()));
    types.push_back(operand.type());
    addresses.push_back(mutable_data(operand));
  }
  const Binding binding{inputs, 0, types, &result.type()};
  const kernels::FlushDenormals as_in_a_run;
  for (Index piece = pieces.begin; piece < pieces.end; ++piece)
    kernel.compute(KernelCall(binding, addresses.data(), piece, mutable_data(scratch)));
}

Tensor compute_whole(const Kernel& kernel, std::span<const Tensor> operands, Tensor result) {
  compute_pieces(kernel, operands, result, allocate_tensor({u8, {kernel.scratch_bytes}}),
                 {0, kernel.pieces});
  return result;
}

std::size_t data_operands(const Op& op, std::size_t operands) {
  const auto* builtin = dynamic_cast<const Builtin*>(&op);
  return builtin != nullptr ? std::min(builtin->data_operands(), operands) : operands;
}

RowSplit broadcast_split(const Operands& in, const TensorType& out, int axes) {
  for (; axes > 0; --axes) {
    const Index rows = sub_shape(out.shape, 0, axes).size();
    RowSplit split{axes};
    bool fits = true;
    for (std::size_t i = 0; fits && i < in.size(); ++i) {
      const int own = std::max(0, axes - (out.shape.rank() - in[i].shape.rank()));
      const Index own_rows = sub_shape(in[i].shape, 0, own).size();
      fits = own_rows == rows || own_rows == 1;
      split.operand_axes.at(i) = own_rows == 1 ? 0 : own;
    }
    if (fits) return split;
  }
  return {};
}

EpilogueMaker::EpilogueMaker(const KernelSetup& setup) {
  const Fusion& fusion = setup.context->fusion;
  for (const auto [kind, operand] : fusion.ops()) {
    operands_.at(unbound_.count) = operand;
    unbound_.post_ops.at(unbound_.count++).kind = kind;
  }
  if (fusion.map) unbound_.map = arithmetic(setup).unary(*fusion.map);
}

void refuse_dtype(const TensorType& type) {
  fail(Errc::type_mismatch, "it is not defined for {}. Cast it to f32 or f64 first", type);
}

void require_floating(const TensorType& type) {
  if (!is_floating(type.dtype)) refuse_dtype(type);
}

void reject(std::string_view name, const Arg& operand, const Error& error) {
  throw Error::blame(fmt::format("{0} \"{1}{0}\"", name, *node_of(operand).prefix),
                     std::make_exception_ptr(error), user_line(operand));
}

int axis_of(std::string_view name, const Arg& x, int axis) {
  try {
    return resolve_axis(axis, x.rank());
  } catch (const Error& error) {
    reject(name, x, error);
  }
}

double product_cost(const KernelSetup& setup, double multiply_adds) {
  const bool wide = setup.out.dtype == f32 && setup.context->isa != kernels::Isa::baseline;
  return multiply_adds / (wide ? 50 : 10);
}

Index piece_count(const KernelSetup& setup, double cost, Index limit) {
  // A shorter piece gains less than it costs to move its data to another core.
  constexpr double shortest = 12'000;
  // A longer piece keeps other work waiting too long for the thread.
  constexpr double longest = 250'000;
  const double to_balance = setup.threads == 1 ? 1 : std::min(4.0 * setup.threads, cost / shortest);
  const double wanted = std::min(std::max(to_balance, cost / longest), static_cast<double>(limit));
  const auto pieces = std::max<Index>(1, static_cast<Index>(wanted));
  return pieces > setup.threads ? pieces - (pieces % setup.threads) : pieces;
}

}  // namespace troupe::detail
