#include "engine/ops/packing.hpp"

#include "kernels/core/strips.hpp"
#include "kernels/cpu/winograd.hpp"

namespace troupe::detail {
namespace {

class PackMatrix final : public Builtin {
 public:
  explicit PackMatrix(bool transposed)
      : Builtin("pack", {{"transposed", transposed}}), transposed_(transposed) {}

  TensorType infer(const Operands& in) const override {
    const kernels::Product product = product_with(in[0].shape);
    return {in[0].dtype, {product.depth, kernels::Strips{product.columns}.padded()}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    // Compiling can yield only between pieces. A piece of this size takes about 200 us, most of
    // which the system spends on supplying the result's pages.
    constexpr Index piece_bytes = 384 * Index{1024};
    const kernels::Product whole = product_with(setup.in[0].shape);
    const kernels::Strips strips{whole.columns};
    const Index pieces = std::clamp<Index>(setup.out.bytes() / piece_bytes, 1, strips.count());
    const auto compute = [=, pack = arithmetic(setup).pack,
                          bytes = size_of(setup.out.dtype)](const KernelCall& call) {
      const Range columns = strips.part(pieces, call.piece());
      kernels::Product product = whole;
      product.columns = columns.size();
      product.b = advance(call.input_data(0), columns.begin * whole.b_column_stride * bytes);
      pack(product, advance(call.output_data(), columns.begin * whole.depth * bytes));
    };
    return {.compute = keep(setup, compute),
            .pieces = pieces,
            .cost = memory_cost(2 * setup.out.bytes())};
  }

 private:
  kernels::Product product_with(const Shape& b) const {
    const Index last = b[-1];
    const Index others = b.size() / last;
    if (transposed_)
      return {.columns = others, .depth = last, .b_depth_stride = 1, .b_column_stride = last};
    return {.columns = last, .depth = others, .b_depth_stride = last};
  }

  bool transposed_;
};

class TransformFilter final : public Builtin {
 public:
  TransformFilter(Index side, bool mirrored)
      : Builtin("winograd_filter", {{"side", side}, {"mirrored", mirrored}}),
        side_(side),
        mirrored_(mirrored) {}

  TensorType infer(const Operands& in) const override {
    return {in[0].dtype, {kernels::Winograd::filter_size(side_, in[0].shape[2], in[0].shape[3])}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index channels = setup.in[0].shape[2];
    const Index filters = setup.in[0].shape[3];
    // The lambda copies the members, since the kernel outlives this op.
    const auto transform = [=, side = side_, mirrored = mirrored_, table = &arithmetic(setup),
                            bytes = size_of(setup.out.dtype)](const KernelCall& call, Range rows) {
      for (Index strip = 0; strip < kernels::Strips{filters}.count(); ++strip) {
        kernels::Winograd::transform_filter(*table, bytes,
                                            {side, channels, rows, filters, filters, mirrored},
                                            strip, call.input_data(0), call.output_data());
      }
    };
    return split(setup, channels, memory_cost(2 * setup.out.bytes()), transform);
  }

  DeviceSupport device_support() const override { return DeviceSupport::none; }
  Index side() const { return side_; }

 private:
  Index side_;
  bool mirrored_;
};

}  // namespace

std::shared_ptr<const Builtin> matrix_packer(bool transposed) {
  return std::make_shared<const PackMatrix>(transposed);
}

std::shared_ptr<const Builtin> winograd_packer(Index side, bool mirrored) {
  return std::make_shared<const TransformFilter>(side, mirrored);
}

Index winograd_side_of(const Builtin* packer) {
  const auto* transform = dynamic_cast<const TransformFilter*>(packer);
  return transform != nullptr ? transform->side() : 0;
}

}  // namespace troupe::detail
