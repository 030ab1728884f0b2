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
  Attributes attributes() const { return make_attributes(axis, per_element, allow_negative); }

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

  TensorType infer(const Operands& in) const override {
    const int axis = spec_.axis;
    if (spec_.per_element) {
      if (!with_dim(in[0].shape, axis, any_dim).is_compatible(in[1].shape)) {
        fail(Errc::shape_mismatch, "{} and its indices {} may differ only on axis {}", in[0],
             in[1].shape, axis);
      }
      return {in[0].dtype, in[1].shape};
    }
    Dims dims = dims_of(in[0].shape);
    const auto at = dims.erase(dims.begin() + axis);
    dims.insert(at, in[1].shape.dims().begin(), in[1].shape.dims().end());
    return {in[0].dtype, Shape(dims)};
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
      : Builtin("scatter_add", spec.attributes(), 2), spec_(spec) {}

  TensorType infer(const Operands& in) const override { return in[2]; }

  Kernel prepare(const KernelSetup& setup) const override {
    return {.compute =
                [lookup = spec_.lookup(setup.out, setup.in[1].shape)](const KernelCall& call) {
                  kernels::scatter_add(lookup, call.input_data(0), indices_of(call),
                                       call.output_data());
                },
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
                make_attributes(spec.attributes(), merge ? static_cast<int>(*merge) : -1)),
        spec_(spec),
        merge_(merge) {}

  TensorType infer(const Operands& in) const override {
    const TensorType picked = Gather("gather", spec_).infer(in);
    if (picked.dtype != in[2].dtype || !picked.shape.is_compatible(in[2].shape))
      fail(Errc::shape_mismatch, "its indices pick {}, but it was given {}", picked, in[2]);
    if (merge_ && any_arithmetic(in[0].dtype).binary(*merge_) == nullptr) refuse_dtype(in[0]);
    return in[0];
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto compute = [lookup = spec_.lookup(setup.out, setup.in[1].shape),
                          merge = merge_ ? arithmetic(setup).binary(*merge_) : nullptr,
                          bytes = setup.out.bytes()](const KernelCall& call) {
      std::memcpy(call.output_data(), call.input_data(0), bytes);
      kernels::scatter(lookup, call.input_data(2), indices_of(call), call.output_data(), merge);
    };
    return {.compute = compute,
            .cost = memory_cost((2 * setup.out.bytes()) + (8 * setup.in[2].bytes()))};
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_copy(setup.out.shape, strides(setup.out.shape), Lowering::operand(0),
                      Lowering::result());
    lower_scatter(setup, lowering, spec_, 2, merge_);
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    if (merge_ && merge_ != kernels::Binary::add) return Op::gradient(backward, operand);
    const Value& dy = backward.gradient;
    if (operand == 2) return make<Gather>({dy, backward.in[1]}, spec_.name(), spec_);
    if (merge_) return dy;
    return make<Scatter>({dy, backward.in[1], full_like(backward.in[2], 0)}, spec_, merge_);
  }

 private:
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
  return make<Scatter>({x, as_indices("scatter", indices), updates},
                       GatherSpec{axis_of("scatter", x, options.axis), options.per_element},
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
