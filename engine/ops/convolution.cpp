#include "kernels/cpu/convolution.hpp"

#include "engine/ops/image.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::ceil_div;
using kernels::Convolution;
using kernels::ConvolutionShape;

Attributes attributes_of(const ConvOptions& options) {
  return listed(options.stride, options.padding, options.dilation, options.groups);
}

ConvolutionShape convolution_shape(const Shape& x, const Shape& filter,
                                   const ConvOptions& options) {
  const auto slide = [&](int i) {
    return with_output({.input = x[1 + i],
                        .size = filter[i],
                        .stride = options.stride[i],
                        .dilation = options.dilation[i],
                        .padding = options.padding[i]});
  };
  return {slide(0), slide(1), filter[2] * options.groups, filter[3], options.groups};
}

double cost_of(const KernelSetup& setup, const ConvolutionShape& shape, Index images) {
  const Index pixels = images * shape.height.output * shape.width.output;
  const Index patch = shape.height.size * shape.width.size * shape.channels / shape.groups;
  const bool is_depthwise = shape.groups == shape.filters && shape.groups == shape.channels;
  const Index columns = is_depthwise
                            ? 4 * kernels::round_up(shape.filters, 16)
                            : shape.groups * kernels::round_up(shape.filters / shape.groups, 16);
  return product_cost(setup,
                      static_cast<double>(pixels) * static_cast<double>((patch + 4) * columns));
}

/// The most output rows whose padded input still fits in a core's second-level cache.
Index cached_rows(const ConvolutionShape& shape) {
  constexpr Index cached_elements = 32 * Index{1024};
  const Index row = std::max<Index>(1, shape.width.output * shape.width.stride * shape.channels);
  return std::clamp<Index>(cached_elements / row / shape.height.stride, 1, shape.height.output);
}

Kernel convolve_kernel(const KernelSetup& setup, const ConvolutionShape& shape) {
  const Index images = setup.out.shape[0];
  const Index height = shape.height.output;
  const double cost = cost_of(setup, shape, images);
  const Index bands = std::max(ceil_div(piece_count(setup, cost, images * height), images),
                               ceil_div(height, cached_rows(shape)));
  const auto convolution = std::make_shared<const Convolution>(
      arithmetic(setup), size_of(setup.out.dtype), shape, ceil_div(height, bands));
  const Fusion fusion = setup.context->fusion;
  Kernel kernel =
      split(setup, images * convolution->bands(), cost, [=](const KernelCall& call, Range range) {
        const kernels::Epilogue epilogue{fusion.bias >= 0 ? call.input_data(fusion.bias) : nullptr,
                                         fusion.relu,
                                         fusion.gate >= 0 ? call.input_data(fusion.gate) : nullptr};
        for (Index i = range.begin; i < range.end; ++i) {
          convolution->convolve(call.input_data(0), call.input_data(1), call.output_data(),
                                epilogue, i / convolution->bands(), i % convolution->bands(),
                                call.scratch());
        }
      });
  kernel.scratch_bytes = convolution->scratch_bytes();
  return kernel;
}

/// Of (the output's gradient, the filter with its channel axes swapped, like the input).
class InputGradient final : public Builtin {
 public:
  explicit InputGradient(const ConvOptions& options)
      : Builtin("conv2d_input_gradient", attributes_of(options), 2), options_(options) {}

  TensorType infer(const Operands& in) const override { return in[2]; }
  Epilogue epilogue() const override { return Epilogue::product; }

  Kernel prepare(const KernelSetup& setup) const override {
    const Shape& dy = setup.in[0].shape;
    const auto slide = [&](int i) {
      const Index size = setup.in[1].shape[i];
      return kernels::Slide{.input = dy[1 + i],
                            .output = setup.out.shape[1 + i],
                            .size = size,
                            .dilation = options_.dilation[i],
                            .padding = ((size - 1) * options_.dilation[i]) - options_.padding[i]};
    };
    return convolve_kernel(setup, {slide(0), slide(1), dy[3], setup.out.shape[3], options_.groups,
                                   options_.stride[0], options_.stride[1], true});
  }

 private:
  ConvOptions options_;
};

/// Of (the input, the output's gradient, like the filter). It gives one gradient for each group of
/// images, to be summed. The groups depend on shapes alone, so the sum does not depend on threads.
class FilterGradients final : public Builtin {
 public:
  explicit FilterGradients(const ConvOptions& options)
      : Builtin("conv2d_filter_gradients", attributes_of(options), 2), options_(options) {}

  TensorType infer(const Operands& in) const override {
    const Index images = in[0].shape[0];
    // Summing the parts should cost less than reading the output's gradient once.
    const Index affordable = in[1].shape.size() / std::max<Index>(1, in[2].shape.size());
    const bool known = in[0].shape.is_known() && in[1].shape.is_known();
    Dims dims = dims_of(in[2].shape);
    dims.insert(dims.begin(),
                known ? std::clamp<Index>(std::min(images, affordable), 1, 16) : any_dim);
    return {in[0].dtype, Shape(dims)};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const ConvolutionShape shape =
        convolution_shape(setup.in[0].shape, setup.in[2].shape, options_);
    const auto convolution = std::make_shared<const Convolution>(
        arithmetic(setup), size_of(setup.out.dtype), shape, cached_rows(shape));
    const Index images = setup.in[0].shape[0];
    const Index parts = setup.out.shape[0];
    const Index taps = convolution->patch_size();
    const double cost = cost_of(setup, shape, images);
    constexpr Index tap_grain = 96;  // Enough rows to pay for padding each image again.
    const Index tap_parts =
        ceil_div(piece_count(setup, cost, parts * ceil_div(taps, tap_grain)), parts);
    const auto compute = [=, part_bytes = setup.in[2].bytes()](const KernelCall& call) {
      const Index part = call.piece() / tap_parts;
      convolution->filter_gradient(
          call.input_data(0), call.input_data(1), advance(call.output_data(), part * part_bytes),
          share(images, parts, part), share(taps, tap_parts, call.piece() % tap_parts, 6),
          call.scratch());
    };
    return {.compute = compute,
            .pieces = parts * tap_parts,
            .cost = cost,
            .scratch_bytes = convolution->scratch_bytes()};
  }

 private:
  ConvOptions options_;
};

class Conv2d final : public Builtin {
 public:
  explicit Conv2d(const ConvOptions& options)
      : Builtin("conv2d", attributes_of(options)), options_(options) {}

  TensorType infer(const Operands& in) const override {
    const Shape& x = in[0].shape;
    const Shape& filter = in[1].shape;
    if (!filter.is_known())
      fail(Errc::shape_mismatch, "the filter {} has an open dimension", in[1]);
    if (options_.groups < 1 || filter[3] == 0 || filter[3] % options_.groups != 0) {
      fail(Errc::invalid_argument, "{} filters cannot be split into {} groups", filter[3],
           options_.groups);
    }
    const ConvolutionShape shape = convolution_shape(x, filter, options_);
    if (!dims_agree(x[3], shape.channels)) {
      fail(Errc::shape_mismatch,
           "the images have {} channels but the filter takes {}. Check the layout", x[3],
           shape.channels);
    }
    return {in.common_dtype(), {x[0], shape.height.output, shape.width.output, shape.filters}};
  }

  Epilogue epilogue() const override { return Epilogue::product; }

  Kernel prepare(const KernelSetup& setup) const override {
    return convolve_kernel(setup,
                           convolution_shape(setup.in[0].shape, setup.in[1].shape, options_));
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    const Value& x = backward.in[0];
    const Value& filter = backward.in[1];
    if (operand == 1)
      return sum(make<FilterGradients>({x, backward.gradient, filter}, options_), 0);
    const Shape& f = filter.shape();
    const Index groups = options_.groups;
    const Value swapped =
        transpose(reshape(filter, {f[0] * f[1], f[2], groups, f[3] / groups}), {0, 3, 2, 1});
    return make<InputGradient>(
        {backward.gradient, reshape(swapped, {f[0], f[1], f[3] / groups, groups * f[2]}), x},
        options_);
  }

 private:
  ConvOptions options_;
};

Value convolve_channels_last(const Arg& x, const Arg& filter, const ConvOptions& options) {
  require_images("conv2d", x);
  require_images("conv2d", filter);
  const bool last = options.layout == Layout::channels_last;
  return make<Conv2d>(
      {to_channels_last(x, options.layout), last ? filter : Arg(transpose(filter, {2, 3, 1, 0}))},
      options);
}

}  // namespace
}  // namespace detail

using namespace detail;

Value conv2d(const Arg& x, const Arg& filter, const ConvOptions& options) {
  return from_channels_last(convolve_channels_last(x, filter, options), options.layout);
}

Value conv2d(const Arg& x, const Arg& filter, const Arg& bias, const ConvOptions& options) {
  const Value y = convolve_channels_last(x, filter, options);
  if (!bias.shape().is_compatible({y.shape()[3]})) {
    reject("conv2d", bias,
           make_error(Errc::shape_mismatch, "the bias is {}, for {} filters", bias.type(),
                      y.shape()[3]));
  }
  return from_channels_last(y + bias, options.layout);
}

}  // namespace troupe
