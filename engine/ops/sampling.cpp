#include "engine/ops/sampling.hpp"

#include <cmath>

#include "engine/ops/builtin.hpp"
#include "kernels/cpu/sampling.hpp"

namespace troupe::detail {
namespace {

kernels::SampledImages sampled_images(const TensorType& type) {
  const Shape& x = type.shape;
  kernels::ImageShape shape{.count = x[0], .axes = x.rank() - 2, .channels = x[-1]};
  std::copy_n(x.dims().begin() + 1, shape.axes, shape.lengths.end() - shape.axes);
  return {type.dtype, shape};
}

void require_like_images(const TensorType& images, const TensorType& coordinates) {
  require_floating(images);
  if (coordinates.dtype != images.dtype)
    fail(Errc::type_mismatch, "{} and {} differ in element type", images, coordinates);
}

class SampleGrid final : public Builtin {
 public:
  explicit SampleGrid(const kernels::GridSampling& sampling)
      : Builtin("sample_grid", {{"interpolation", sampling.interpolation},
                                {"outside", sampling.outside},
                                {"coordinates", sampling.coordinates}}),
        sampling_(sampling) {}

  TensorType infer(const Operands& in) const override {
    require_like_images(in[0], in[1]);
    const Shape& grid = in[1].shape;
    const int axes = in[0].shape.rank() - 2;
    if (axes > kernels::GridSampling::most_axes)
      fail(Errc::unsupported, "troupe samples images of at most 3 axes");
    if (axes < 1 || grid.rank() < 2 || !dims_agree(grid[0], in[0].shape[0]) ||
        !dims_agree(grid[-1], axes))
      fail(Errc::shape_mismatch, "the grid {} does not fit the channels-last images {}", in[1],
           in[0]);
    return {in[0].dtype, with_dim(grid, grid.rank() - 1, in[0].shape[-1])};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    const bool is_last = from.axis == in[from.operand].rank() - 1;
    if (from.operand == 1) return is_last ? -1 : from.axis;
    if (is_last) return in[1].rank() - 1;
    return from.axis == 0 ? 0 : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const kernels::SampledImages type = sampled_images(setup.in[0]);
    const Index points = setup.out.shape.size() / type.shape.channels;
    const double cost = static_cast<double>(points) * std::pow(sampling_.taps(), type.shape.axes) *
                        (4 + memory_cost(2 * type.shape.channels * size_of(type.dtype)));
    return split(setup, points, cost, [=, this](const KernelCall& call, Range range) {
      kernels::sample_grid(sampling_, {type.dtype, type.shape, call.input_data(0)},
                           call.input_data(1), points / type.shape.count, call.output_data(),
                           range);
    });
  }

 private:
  kernels::GridSampling sampling_;
};

class PoolRegions final : public Builtin {
 public:
  explicit PoolRegions(const kernels::RegionPooling& pooling)
      : Builtin("pool_regions", {{"method", pooling.method},
                                 {"bins", std::array{pooling.height, pooling.width}},
                                 {"scale", pooling.scale},
                                 {"samples", pooling.samples},
                                 {"is_half_pixel", pooling.is_half_pixel}}),
        pooling_(pooling) {}

  TensorType infer(const Operands& in) const override {
    require_like_images(in[0], in[1]);
    in.require_rank(0, 4);
    in.require_rank(2, 1);
    if (in[2].dtype != i64 || !in[1].shape.is_compatible({in[2].shape[0], 4}))
      fail(Errc::shape_mismatch, "the regions {} and their images' numbers {} do not match", in[1],
           in[2]);
    if (pooling_.height < 1 || pooling_.width < 1 || pooling_.samples < 0 ||
        pooling_.samples > 1024)
      fail(Errc::invalid_argument,
           "it needs at least one bin, and from 0 to 1,024 samples along each axis of a bin");
    return {in[0].dtype, {in[1].shape[0], pooling_.height, pooling_.width, in[0].shape[3]}};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == (from.operand == 0 ? 3 : 0) ? from.axis : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const kernels::SampledImages type = sampled_images(setup.in[0]);
    const Index bins = setup.out.shape.size() / type.shape.channels;
    // Where the regions decide the number of samples, a typical one covers a 16th of the image.
    const Index pixels = type.shape.lengths[1] * type.shape.lengths[2];
    const Index samples = pooling_.samples > 0
                              ? pooling_.samples * pooling_.samples
                              : 1 + (pixels / 16 / pooling_.height / pooling_.width);
    const double cost = static_cast<double>(bins) * static_cast<double>(samples) *
                        (20 + (8 * memory_cost(type.shape.channels * size_of(type.dtype))));
    return split(setup, bins, cost, [=, this](const KernelCall& call, Range range) {
      kernels::pool_regions(pooling_, {type.dtype, type.shape, call.input_data(0)},
                            call.input_data(1), call.input<Index>(2).data(), call.output_data(),
                            range);
    });
  }

 private:
  kernels::RegionPooling pooling_;
};

}  // namespace

Value sample_grid(const Arg& images, const Arg& grid, const kernels::GridSampling& sampling) {
  return make<SampleGrid>({images, grid}, sampling);
}

Value pool_regions(const Arg& images, const Arg& regions, const Arg& owners,
                   const kernels::RegionPooling& pooling) {
  return make<PoolRegions>({images, regions, owners}, pooling);
}

}  // namespace troupe::detail
