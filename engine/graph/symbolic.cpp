#include "engine/graph/symbolic.hpp"

#include "engine/ops/tuple_op.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::detail {
namespace {

bool are_numbers(const std::vector<Dim>& dims) {
  return std::ranges::all_of(dims, &Dim::is_number);
}

std::vector<TensorType> infer_types(const Op& op, SymbolicOperands in) {
  const auto* builtin = dynamic_cast<const Builtin*>(&op);
  std::vector<TensorType> types;
  std::vector<Tensor> constants(in.size());
  std::vector<const Index*> sizes(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) {
    types.push_back(in[i].type());
    if (builtin == nullptr || !builtin->is_size_operand(i, in.size())) continue;
    if (types[i].dtype != i64 || !has_followed_elements(types[i])) {
      fail(Errc::shape_mismatch, "its sizes are {}, and must be a known number of i64, at most {}",
           types[i], Symbolic::most_elements);
    }
    constants[i] = in[i].constant();
    if (constants[i]) sizes[i] = constants[i].values<Index>().data();
  }
  const auto* tuple = dynamic_cast<const TupleOp*>(&op);
  if (tuple == nullptr) return {op.infer(Operands(types, sizes))};
  std::vector<TensorType> results(tuple->results());
  tuple->infer_results(Operands(types, sizes), results);
  return results;
}

/// Gives each open axis of a result the length of the axes that are kept in it. Returns the
/// lengths of the other axes, from which any new symbol must follow.
std::vector<Dim> follow_kept_axes(const Builtin* op, SymbolicOperands in, std::size_t result,
                                  Symbolic& out) {
  std::vector<std::optional<Dim>> lengths(out.shape.size());
  std::vector<Dim> others;
  for (std::size_t operand = 0; operand < in.size(); ++operand) {
    for (int axis = 0; axis < in[operand].rank(); ++axis) {
      const Dim& length = in[operand].shape[axis];
      const int kept = op != nullptr ? op->kept_axis(in, {operand, axis, result}) : -1;
      if (kept < 0) {
        others.push_back(length);
      } else {
        lengths.at(kept) = broadcast(lengths.at(kept).value_or(1), length);
      }
    }
    if (const auto& elements = in[operand].elements)
      others.insert(others.end(), elements->begin(), elements->end());
  }
  for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
    if (out.shape[axis].is_unknown()) out.shape[axis] = lengths[axis].value_or(Dim::unknown());
  }
  return others;
}

/// Drops what cannot be true of the result's type, such as an i32 that has wrapped around.
void check_elements(Symbolic& out) {
  if (!out.elements) return;
  const TensorType type = out.type();
  if (!has_followed_elements(type) || std::ssize(*out.elements) != type.shape.size())
    return out.elements.reset();
  for (Dim& element : *out.elements) {
    if (out.dtype == i32 && element.is_number() && !std::in_range<std::int32_t>(element.number()))
      element = Dim::unknown();
  }
}

}  // namespace

Dim Symbolic::size(int begin, int end) const {
  Dim product = 1;
  for (int axis = begin; axis < end; ++axis) product = product * shape[axis];
  return product;
}

TensorType Symbolic::type() const {
  Lengths lengths;
  for (const Dim& dim : shape) lengths.push_back(dim.is_number() ? dim.number() : any_dim);
  return {dtype, Shape(lengths)};
}

Tensor Symbolic::constant() const {
  if (!elements || !are_numbers(*elements)) return {};
  return visit_dtype(dtype, [&]<class T>(T) {
    return Tensor::generate<T>(type().shape, [&](std::span<T> out) {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = static_cast<T>((*elements)[i].number());
    });
  });
}

bool has_followed_elements(const TensorType& type) {
  return (type.dtype == i64 || type.dtype == i32 || type.dtype == boolean) &&
         type.shape.is_known() && type.shape.size() <= Symbolic::most_elements;
}

Symbolic symbolic_of(const TensorType& type) {
  Symbolic value{type.dtype};
  for (const Index dim : type.shape.dims())
    value.shape.push_back(dim == any_dim ? Dim::unknown() : dim);
  if (type.shape.size() == 0 && has_followed_elements(type)) value.elements.emplace();
  return value;
}

Symbolic symbolic_of(const Tensor& constant) {
  Symbolic value = symbolic_of(constant.type());
  if (!has_followed_elements(constant.type())) return value;
  value.elements.emplace();
  visit_dtype(constant.dtype(), [&]<class T>(T) {
    for (const T element : constant.values<T>())
      value.elements->emplace_back(kernels::convert<Index>(element));
  });
  return value;
}

std::string to_string(const Symbolic& value) {
  std::string dims;
  for (const Dim& dim : value.shape) dims += (dims.empty() ? "" : ", ") + to_string(dim);
  return fmt::format("{}[{}]", value.dtype, dims);
}

std::vector<Symbolic> infer_symbolic(const Op& op, SymbolicOperands in, Symbols& symbols) {
  const auto* builtin = dynamic_cast<const Builtin*>(&op);
  const std::vector<TensorType> types = infer_types(op, in);
  std::vector<Symbolic> out;
  std::vector<std::vector<Dim>> sources(types.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    out.push_back(symbolic_of(types[i]));
    if (!types[i].shape.is_known()) sources[i] = follow_kept_axes(builtin, in, i, out[i]);
  }
  if (builtin != nullptr) builtin->infer_symbols(in, out);
  for (std::size_t i = 0; i < types.size(); ++i) {
    for (int axis = 0; axis < out[i].rank(); ++axis) {
      Dim& dim = out[i].shape[axis];
      if (types[i].shape[axis] != any_dim) {
        dim = types[i].shape[axis];
      } else if (dim.is_unknown() || (dim.is_number() && dim.number() < 0)) {
        dim = symbols.fresh(sources[i]);
      }
    }
    check_elements(out[i]);
  }
  return out;
}

}  // namespace troupe::detail
