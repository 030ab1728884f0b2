#include "engine/ops/convolution_kernels.hpp"
#include "engine/ops/image.hpp"
#include "engine/ops/size.hpp"
#include "engine/ops/strided.hpp"
#include "engine/ops/view.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::ConvolutionShape;

/// Throws if the size of a padded image could overflow. The kernels make a padded copy of each
/// image, and for the input's gradient that copy has one channel for each filter.
void require_addressable(const ConvolutionShape& shape) {
  if (shape.height.input == any_dim || shape.width.input == any_dim) return;
  const auto padded = [](const kernels::Slide& slide) {
    return static_cast<double>(slide.input + (2 * slide.padding));
  };
  const Index depth = std::max(shape.channels, shape.filters);
  if (padded(shape.height) * padded(shape.width) * static_cast<double>(depth) > 0x1p40) {
    fail(Errc::invalid_argument,
         "a padded image of {} by {} pixels and {} channels has more than 2^40 elements",
         padded(shape.height), padded(shape.width), depth);
  }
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
  const ConvolutionShape shape{slide(0), slide(1), filter[2] * options.groups, filter[3],
                               options.groups};
  require_addressable(shape);
  return shape;
}

device::Convolve on_device(device::Convolve::Pass pass, const Shape& x, const Shape& filter,
                           const ConvOptions& options) {
  const ConvolutionShape shape = convolution_shape(x, filter, options);
  return {pass, x[0], shape.height, shape.width, shape.channels, shape.filters, shape.groups};
}

/// A convolution, whose first operand is the images and whose second is the filter.
struct Sliding : Builtin {
  using Builtin::Builtin;

  virtual ConvolutionShape shape_of(const Operands& in) const = 0;

  Fusibility fusibility() const final { return Fusibility::any; }

  std::shared_ptr<const Builtin> packer(const Operands& in, kernels::Isa isa,
                                        bool is_constant) const final {
    if (!in[1].shape.is_known()) return nullptr;
    return filter_packer(shape_of(in), kernels::arithmetic(isa, in[0].dtype), is_constant);
  }

  RowSplit row_split(const KernelSetup& setup) const final {
    return {1, {1, 0, 1}, least_images(setup, shape_of(setup.in))};
  }

  Kernel prepare(const KernelSetup& setup) const final {
    return convolve_kernel(setup, shape_of(setup.in));
  }
};

/// The gradient of a convolution's input. Its operands are the output's gradient, the filter with
/// its channel axes swapped, and the input, which supplies only its shape.
class InputGradient final : public Sliding {
 public:
  explicit InputGradient(const ConvOptions& options)
      : Sliding("conv2d_input_gradient", attributes_of(options), {.data = 2}), options_(options) {}

  TensorType infer(const Operands& in) const override { return in[2]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[2].shape;
  }

  ConvolutionShape shape_of(const Operands& in) const override {
    const Shape& dy = in[0].shape;
    const Shape& x = in[2].shape;
    const auto slide = [&](int i) {
      const Index size = in[1].shape[i];
      return kernels::Slide{.input = dy[1 + i],
                            .output = x[1 + i],
                            .size = size,
                            .dilation = options_.dilation[i],
                            .padding = ((size - 1) * options_.dilation[i]) - options_.padding[i]};
    };
    // The lengths come from the filter, whose shape is known even where the images' are open.
    const Shape& swapped = in[1].shape;
    return {slide(0),        slide(1),           swapped[2] * options_.groups, swapped[3],
            options_.groups, options_.stride[0], options_.stride[1],           true};
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const Shape& swapped = setup.in[1].shape;
    const Index groups = options_.groups;
    // Here `filters` and `channels` count those of one group.
    const Index filters = swapped[2];
    const Index channels = swapped[3] / groups;
    const Lowering::Buffer filter = lowering.scratch(swapped.size());
    lower_transpose(lowering, {swapped[0] * swapped[1], filters, groups, channels}, {2, 1, 0, 3},
                    Lowering::operand(1), filter);
    const device::Convolve convolve =
        on_device(device::Convolve::Pass::input_gradient, setup.out.shape,
                  {swapped[0], swapped[1], channels, groups * filters}, options_);
    lowering.add_product({setup.out.dtype, setup.out.shape.size(), convolve}, Lowering::operand(0),
                         filter);
    lowering.add_epilogue();
  }

 private:
  ConvOptions options_;
};

/// Partial gradients of a convolution's filter, one for each group of images, which the caller
/// sums. The groups depend only on shapes, so the sum is the same at any thread count. Its operands
/// are the input, the output's gradient, and the filter, which supplies only its shape.
class FilterGradients final : public Builtin {
 public:
  explicit FilterGradients(const ConvOptions& options)
      : Builtin("conv2d_filter_gradients", attributes_of(options), {.data = 2}),
        options_(options) {}

  TensorType infer(const Operands& in) const override {
    const Index images = in[0].shape[0];
    // Summing the parts should cost less than reading the output's gradient once.
    const Index affordable = in[1].shape.size() / std::max<Index>(1, in[2].shape.size());
    const bool known = in[0].shape.is_known() && in[1].shape.is_known() && in[2].shape.is_known();
    Index groups = std::clamp<Index>(std::min(images, affordable), 1, 16);
    // Prefers groups of equal size, since only then can the op be in a row group.
    for (Index fewer = groups; 2 * fewer > groups; --fewer) {
      if (images % fewer != 0) continue;
      groups = fewer;
      break;
    }
    return {in[0].dtype, with_rows(known ? groups : any_dim, in[2].shape)};
  }

  RowSplit row_split(const KernelSetup& setup) const override {
    return setup.in[0].shape[0] % setup.out.shape[0] == 0 ? RowSplit{1, {1, 1, 0}} : RowSplit{};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    return filter_gradients_kernel(
        setup, convolution_shape(setup.in[0].shape, setup.in[2].shape, options_));
  }

  // On a GPU, the first partial gradient is the whole one, and the others are zeros.
  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const Shape& f = setup.in[2].shape;
    const Lowering::Buffer whole = lowering.scratch(f.size());
    const device::Convolve convolve =
        on_device(device::Convolve::Pass::filter_gradient, setup.in[0].shape, f, options_);
    lowering.add_product({setup.out.dtype, f.size(), convolve}, Lowering::operand(0),
                         Lowering::operand(1), whole);
    if (setup.out.shape[0] > 1) lowering.add_elementwise(device::Fill{}, 0);
    lower_transpose(lowering, {f[3], f.size() / f[3]}, {1, 0}, whole, Lowering::result());
  }

 private:
  ConvOptions options_;
};

class Conv2d final : public Sliding {
 public:
  explicit Conv2d(const ConvOptions& options)
      : Sliding("conv2d", attributes_of(options)), options_(options) {}

  TensorType infer(const Operands& in) const override {
    const Shape& x = in[0].shape;
    const Shape& filter = in[1].shape;
    if (options_.groups < 1 || filter[3] == 0 ||
        (filter[3] != any_dim && filter[3] % options_.groups != 0)) {
      fail(Errc::invalid_argument, "{} filters cannot be split into {} groups", filter[3],
           options_.groups);
    }
    if (!filter.is_known()) {
      // The smallest window stands in, so that `infer_symbols` can rely on the options.
      convolution_shape({any_dim, any_dim, any_dim, any_dim}, {1, 1, 1, 1}, options_);
      return {in.common_dtype(), {x[0], any_dim, any_dim, filter[3]}};
    }
    const ConvolutionShape shape = convolution_shape(x, filter, options_);
    if (!dims_agree(x[3], shape.channels)) {
      fail(Errc::shape_mismatch,
           "the images have {} channels but the filter takes {}. Check the layout", x[3],
           shape.channels);
    }
    return {in.common_dtype(), {x[0], shape.height.output, shape.width.output, shape.filters}};
  }

  ConvolutionShape shape_of(const Operands& in) const override {
    return convolution_shape(in[0].shape, in[1].shape, options_);
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.operand == 0 && from.axis == 0 ? 0 : -1;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    for (int i = 0; i < 2; ++i) {
      const Dim span = ((in[1].shape[i] - 1) * options_.dilation[i]) + 1;
      out[0].shape[1 + i] =
          windows_along(in[0].shape[1 + i], span, options_.stride[i], options_.padding[i]);
    }
    out[0].shape[3] = in[1].shape[3];
  }

  std::shared_ptr<const Builtin> device_packer() const override {
    return transposition({3, 0, 1, 2});
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const Shape& f = setup.in[1].shape;
    Lowering::Buffer filter = Lowering::operand(1);
    if (setup.context->packer == nullptr) {
      filter = lowering.scratch(f.size());
      lower_transpose(lowering, f, {3, 0, 1, 2}, Lowering::operand(1), filter);
    }
    const device::Convolve convolve =
        on_device(device::Convolve::Pass::forward, setup.in[0].shape, f, options_);
    lowering.add_product({setup.out.dtype, setup.out.shape.size(), convolve}, Lowering::operand(0),
                         filter);
    lowering.add_epilogue();
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    const Value& x = backward.in[0];
    const Value& filter = backward.in[1];
    if (operand == 1)
      return sum(make<FilterGradients>({x, backward.gradient, filter}, options_), 0);
    const Sizes f = sizes_of(filter);
    const Index groups = options_.groups;
    const Value swapped =
        transpose(reshape_to(filter, {f[0] * f[1], f[2], groups, f[3] / groups}), {0, 3, 2, 1});
    return make<InputGradient>(
        {backward.gradient, reshape_to(swapped, {f[0], f[1], f[3] / groups, groups * f[2]}), x},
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
  return from_channels_last(y + require_per_channel("conv2d", bias, y, 3), options.layout);
}

}  // namespace troupe
