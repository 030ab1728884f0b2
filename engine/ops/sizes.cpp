#include "engine/ops/sizes.hpp"

#include <numeric>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {
namespace {

struct ShapeOf final : Builtin {
  ShapeOf() : Builtin("shape_of", {}, {.data = 0}) {}

  HalfSupport half_support() const override { return HalfSupport::moved; }
  TensorType infer(const Operands& in) const override { return {i64, {in[0].shape.rank()}}; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].elements = in[0].shape;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto write = [shape = setup.in[0].shape](const KernelCall& call) {
      std::ranges::copy(shape.dims(), static_cast<Index*>(call.output_data()));
    };
    return {.compute = keep(setup, write), .cost = 1};
  }

  DeviceSupport device_support() const override { return DeviceSupport::none; }
};

struct Iota final : Builtin {
  Iota() : Builtin("iota", {}, {.data = 0, .sizes = 1}) {}

  TensorType infer(const Operands& in) const override {
    in.require_rank(0, 0);
    const auto count = in.sizes(0);
    return {i64, {count ? std::max<Index>(0, count->front()) : any_dim}};
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    if (in[0].elements) out[0].shape[0] = greater_of(0, in[0].elements->front());
    if (const TensorType type = out[0].type(); has_followed_elements(type)) {
      out[0].elements.emplace();
      for (Index i = 0; i < type.shape.size(); ++i) out[0].elements->emplace_back(i);
    }
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto fill = [](const KernelCall& call, Range range) {
      auto* const out = static_cast<Index*>(call.output_data());
      std::iota(out + range.begin, out + range.end, range.begin);
    };
    return split(setup, setup.out.shape.size(), memory_cost(setup.out.bytes()), fill,
                 element_grain);
  }

  // It is the running sum of a 0 and then ones.
  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const Index count = setup.out.shape.size();
    const Lowering::Buffer steps = lowering.scratch(count);
    lowering.add({i64, count, device::Fill{1}}, {}, steps);
    lowering.add({i64, 1, device::Fill{}}, {}, steps);
    lowering.add({i64, 1, device::RunningSum{{1, count, 1}}}, {steps});
  }
};

}  // namespace

Value shape_of(const Arg& x) { return make<ShapeOf>({x}); }
Value iota(const Arg& count) { return make<Iota>({count}); }

}  // namespace troupe::detail
