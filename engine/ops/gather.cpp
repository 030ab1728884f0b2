#include <cstring>
#include <numeric>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "kernels/cpu/indexing.hpp"

namespace troupe {
namespace detail {
namespace {

struct GatherSpec {
  int axis = 0;
  bool per_element = false;
  bool allow_negative = true;

  std::string_view name() const { return per_element ? "gather_elements" : "gather"; }
  Attributes attributes() const {
    return {{"axis", axis}, {"per_element", per_element}, {"allow_negative", allow_negative}};
  }

  /// The type of what the indices in operand 1 pick from operand 0.
  TensorType picked(const Operands& in) const {
    if (per_element) {
      if (!with_dim(in[0].shape, axis, any_dim).is_compatible(in[1].shape)) {
        fail(Errc::shape_mismatch, "{} and its indices {} may differ only on axis {}", in[0],
             in[1].shape, axis);
      }
      return {in[0].dtype, in[1].shape};
    }
    Lengths dims(in[0].shape.dims().first(axis));
    dims.append(in[1].shape.dims());
    dims.append(in[0].shape.dims().subspan(axis + 1));
    return {in[0].dtype, Shape(dims)};
  }

  kernels::Lookup lookup(const TensorType& source, const Shape& indices) const {
    return {source.dtype, around(source.shape, axis, axis + 1),
            per_element ? indices[axis] : indices.size(), per_element, allow_negative};
  }
};

const Index* indices_of(const KernelCall& call) {
  return static_cast<const Index*>(call.input_data(1));
}

/// Writes the operand number `updates` into the result, at the indices in operand 1.
void lower_scatter(const KernelSetup& setup, Lowering& lowering, const GatherSpec& spec,
                   std::size_t updates, std::optional<kernels::Binary> merge) {
  const kernels::Lookup lookup = spec.lookup(setup.out, setup.in[1].shape);
  lowering.add(
      {lookup.dtype, lookup.source.outer * lookup.source.inner, device::Scatter{lookup, merge}},
      {Lowering::operand(updates), Lowering::operand(1)});
}

class Gather final : public Builtin {
 public:
  Gather(std::string_view name, GatherSpec spec) : Builtin(name, spec.attributes()), spec_(spec) {}

  HalfSupport half_support() const override { return HalfSupport::moved; }
  TensorType infer(const Operands& in) const override { return spec_.picked(in); }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    if (from.operand == 1) return spec_.per_element ? from.axis : spec_.axis + from.axis;
    if (from.axis == spec_.axis) return -1;
    return spec_.per_element || from.axis < spec_.axis ? from.axis : from.axis + in[1].rank() - 1;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    if (in[0].rank() != 1 || !in[0].elements || !in[1].elements) return;
    const Index length = std::ssize(*in[0].elements);
    out[0].elements.emplace();
    for (const Dim& index : *in[1].elements) {
      const Index at = index.number() + (index.number() < 0 && spec_.allow_negative ? length : 0);
      const bool is_valid = index.is_number() && at >= 0 && at < length;
      out[0].elements->push_back(is_valid ? (*in[0].elements)[at] : Dim::unknown());
    }
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const kernels::Lookup lookup = spec_.lookup(setup.in[0], setup.in[1].shape);
    return split(setup, lookup.source.outer * lookup.count, 4 * memory_cost(setup.out.bytes()),
                 [lookup](const KernelCall& call, Range rows) {
                   kernels::gather(lookup, call.input_data(0), indices_of(call), call.output_data(),
                                   rows);
                 });
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(device::Gather{spec_.lookup(setup.in[0], setup.in[1].shape)}, 2);
  }

  Value gradient(const Backward& backward, std::size_t operand) const override;

 private:
  GatherSpec spec_;
};

/// The gradient of a gather. Its operands are the gathered elements, the indices, and the gather's
/// source, which supplies only its shape.
class ScatterAdd final : public Builtin {
 public:
  explicit ScatterAdd(GatherSpec spec)
      : Builtin("scatter_add", spec.attributes(), {.data = 2}), spec_(spec) {}

  TensorType infer(const Operands& in) const override { return in[2]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[2].shape;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto compute = [lookup =
                              spec_.lookup(setup.out, setup.in[1].shape)](const KernelCall& call) {
      kernels::scatter_add(lookup, call.input_data(0), indices_of(call), call.output_data());
    };
    return {.compute = keep(setup, compute),
            .cost = memory_cost(setup.out.bytes() + (4 * setup.in[0].bytes()))};
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(device::Fill{}, 0);
    lower_scatter(setup, lowering, spec_, 0, kernels::Binary::add);
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return make<Gather>({backward.gradient, backward.in[1]}, spec_.name(), spec_);
  }

 private:
  GatherSpec spec_;
};

Value Gather::gradient(const Backward& backward, std::size_t /*operand*/) const {
  return make<ScatterAdd>({backward.gradient, backward.in[1], backward.in[0]}, spec_);
}

/// Its operands are a source, indices and updates. It gives the source, with the updates at the
/// places that a gather with those indices would read.
class Scatter final : public Builtin {
 public:
  Scatter(GatherSpec spec, std::optional<kernels::Binary> merge)
      : Builtin("scatter",
                spec.attributes().with({"merge", merge ? static_cast<int>(*merge) : -1})),
        spec_(spec),
        merge_(merge) {}

  HalfSupport half_support() const override {
    return merge_ ? HalfSupport::widened : HalfSupport::moved;
  }
  TensorType infer(const Operands& in) const override {
    const TensorType picked = spec_.picked(in);
    if (picked.dtype != in[2].dtype || !picked.shape.is_compatible(in[2].shape))
      fail(Errc::shape_mismatch, "its indices pick {}, but it was given {}", picked, in[2]);
    if (merge_ && any_arithmetic(in[0].dtype).binary(*merge_) == nullptr) refuse_dtype(in[0]);
    return in[0];
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    if (from.operand == 0 || spec_.per_element) return from.axis == spec_.axis ? -1 : from.axis;
    if (from.operand == 1) return -1;
    if (from.axis < spec_.axis) return from.axis;
    return from.axis < spec_.axis + in[1].rank() ? -1 : from.axis - in[1].rank() + 1;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto compute = [lookup = spec_.lookup(setup.out, setup.in[1].shape),
                          merge = merge_ ? arithmetic(setup).binary(*merge_) : nullptr,
                          bytes = setup.out.bytes()](const KernelCall& call) {
      std::memcpy(call.output_data(), call.input_data(0), bytes);
      kernels::scatter(lookup, call.input_data(2), indices_of(call), call.output_data(), merge);
    };
    return {.compute = keep(setup, compute),
            .cost = memory_cost((2 * setup.out.bytes()) + (8 * setup.in[2].bytes()))};
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_copy(setup.out.shape, strides(setup.out.shape), Lowering::operand(0),
                      Lowering::result());
    lower_scatter(setup, lowering, spec_, 2, merge_);
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    if (merge_ == kernels::Binary::mul) return product_gradient(backward, operand);
    if (merge_ && merge_ != kernels::Binary::add) return Op::gradient(backward, operand);
    const Value& dy = backward.gradient;
    if (operand == 2) return make<Gather>({dy, backward.in[1]}, spec_.name(), spec_);
    if (merge_) return dy;
    return make<Scatter>({dy, backward.in[1], full_like(backward.in[2], 0)}, spec_, merge_);
  }

 private:
  /// An update's gradient is the product of the other factors of its element. That is the whole
  /// product divided by the update, so factors of zero are counted apart.
  Value product_gradient(const Backward& backward, std::size_t operand) const {
    const Value& indices = backward.in[1];
    const Value& updates = backward.in[2];
    if (operand == 0) return make<Scatter>({backward.gradient, indices, updates}, spec_, merge_);
    const auto picked = [&](const Value& x) {
      return make<Gather>({x, indices}, spec_.name(), spec_);
    };
    const Value is_zero = cast(equal(updates, 0), updates.dtype());
    const Value factors = updates + is_zero;
    const Value zeros = picked(make<ScatterAdd>({is_zero, indices, backward.in[0]}, spec_));
    const Value product = make<Scatter>({backward.in[0], indices, factors}, spec_, merge_);
    return where(equal(zeros, is_zero), picked(backward.gradient * product) / factors, 0);
  }

  GatherSpec spec_;
  std::optional<kernels::Binary> merge_;
};

Value as_indices(std::string_view name, const Arg& indices) {
  if (is_floating(indices.dtype()) || indices.dtype() == boolean) {
    reject(name, indices,
           make_error(Errc::type_mismatch, "indices are integers, not {}", indices.type()));
  }
  return cast(indices, i64);
}

Value pick(std::string_view name, const Arg& x, const Arg& indices, GatherSpec spec) {
  spec.axis = axis_of(name, x, spec.axis);
  return make<Gather>({x, as_indices(name, indices)}, name, spec);
}

}  // namespace

Value scatter(const Arg& x, const Arg& indices, const Arg& updates, const ScatterOptions& options) {
  return make<Scatter>(
      {x, as_indices("scatter", indices), updates},
      GatherSpec{axis_of("scatter", x, options.axis), options.per_element, options.allow_negative},
      options.merge);
}

Value pick_classes(const Arg& x, const Arg& classes) {
  const GatherSpec spec{.axis = -1, .per_element = true, .allow_negative = false};
  return squeeze(pick("cross_entropy", x, unsqueeze(classes, -1), spec), -1);
}

}  // namespace detail

using namespace detail;

Value gather(const Arg& x, const Arg& indices, int axis) {
  return pick("gather", x, indices, {.axis = axis});
}

Value gather_elements(const Arg& x, const Arg& indices, int axis) {
  return pick("gather_elements", x, indices, {.axis = axis, .per_element = true});
}

Value one_hot(const Arg& indices, std::int64_t depth, DType dtype) {
  if (depth < 0)
    reject("one_hot", indices, make_error(Errc::invalid_argument, "the depth is {}", depth));
  const Value column = unsqueeze(Arg(as_indices("one_hot", indices), indices.where()), -1);
  const Tensor classes =
      Tensor::generate<Index>({depth}, [](auto out) { std::iota(out.begin(), out.end(), 0); });
  return cast(equal(column, column.graph().constant(classes, user_line(indices))), dtype);
}

}  // namespace troupe
