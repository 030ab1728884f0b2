#include "engine/ops/image.hpp"
#include "engine/ops/internal.hpp"

namespace troupe {
namespace detail {
namespace {

class PoolBase : public Builtin {
 public:
  PoolBase(std::string_view name, const PoolOptions& options, std::size_t data_operands)
      : Builtin(name, attributes_of(options), {data_operands}), options_(options) {}

  RowSplit row_split(const KernelSetup& /*setup*/) const final { return {1, {1, 1, 1, 1}}; }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const final {
    return from.axis == 0 || from.axis == 3 ? from.axis : -1;
  }

 protected:
  const PoolOptions& options() const { return options_; }

  kernels::Pooling pooling(const Shape& x) const {
    const auto slide = [&](int i) {
      if (options_.padding[i] > options_.window[i] / 2) {
        fail(Errc::invalid_argument, "padding {} is more than half of window {}",
             options_.padding[i], options_.window[i]);
      }
      return with_output({.input = x[1 + i],
                          .size = options_.window[i],
                          .stride = options_.stride.value_or(options_.window)[i],
                          .padding = options_.padding[i]},
                         options_.ceil_mode);
    };
    return {slide(0), slide(1), x[3], options_.count_padding};
  }

  device::Pool on_device(const Shape& x, bool is_average, bool is_gradient) const {
    return {pooling(x), x[0], is_average, is_gradient};
  }

  TensorType pooled(DType dtype, const Shape& x) const {
    const kernels::Pooling shape = pooling(x);
    return {dtype, {x[0], shape.height.output, shape.width.output, shape.channels}};
  }

  /// A kernel that calls `body(pooling, call, input offset, output offset)` for each image of `x`.
  /// The offsets are in bytes.
  template <class Body>
  Kernel for_each_image(const KernelSetup& setup, const TensorType& x, Body body) const {
    const kernels::Pooling shape = pooling(x.shape);
    const Index images = x.shape[0];
    const Index large = x.bytes() / images;
    const Index small =
        shape.height.output * shape.width.output * shape.channels * size_of(x.dtype);
    // Large windows that overlap read each element many times, from the cache.
    const double reads = static_cast<double>(shape.height.size * shape.width.size) *
                         static_cast<double>(images * small);
    return split(setup, images, std::max(2 * memory_cost(x.bytes()), reads / 256),
                 [=](const KernelCall& call, Range range) {
                   for (Index i = range.begin; i < range.end; ++i)
                     body(shape, call, i * large, i * small);
                 });
  }

 private:
  PoolOptions options_;
};

/// The position of each maximum in its window. With these, the backward pass need not keep the
/// pooling's input, which is larger.
struct MaxPoolChoices final : PoolBase {
  explicit MaxPoolChoices(const PoolOptions& options)
      : PoolBase(max_pool_choices, options, OperandRoles::all) {}

  TensorType infer(const Operands& in) const override {
    return pooled(in[0].dtype == f32 ? i32 : i64, in[0].shape);
  }

  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto kernel = kernels::arithmetic(setup.context->isa, setup.in[0].dtype).max_pool_choices;
    return for_each_image(
        setup, setup.in[0], [=](const auto& shape, const KernelCall& call, Index x, Index y) {
          kernel(shape, advance(call.input_data(0), x), advance(call.output_data(), y));
        });
  }
};

/// Its operands are the choices, the output's gradient, the output, and the input, which on the CPU
/// supplies only its shape.
struct MaxPoolGradient final : PoolBase {
  explicit MaxPoolGradient(const PoolOptions& options)
      : PoolBase("max_pool2d_gradient", options, 3) {}

  TensorType infer(const Operands& in) const override { return in[3]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[3].shape;
  }
  Fusibility fusibility() const override { return Fusibility::max_pool_relu_gate; }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto kernel = arithmetic(setup).max_pool_gradient;
    const bool is_gated = !setup.context->fusion.ops().empty();
    return for_each_image(
        setup, setup.out, [=](const auto& shape, const KernelCall& call, Index x, Index y) {
          kernel(shape, advance(call.input_data(0), y), advance(call.input_data(1), y),
                 is_gated ? advance(call.input_data(2), y) : nullptr,
                 advance(call.output_data(), x));
        });
  }

  // cuDNN takes the input and not the choices, so a plan for a GPU never computes the choices.
  Range device_operands(std::size_t /*operands*/) const override { return {1, 4}; }
  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(on_device(setup.out.shape, false, true), 3);
  }
};

/// Its operands are the output's gradient, and the input, which supplies only its shape.
struct AveragePoolGradient final : PoolBase {
  explicit AveragePoolGradient(const PoolOptions& options)
      : PoolBase("avg_pool2d_gradient", options, 1) {}

  TensorType infer(const Operands& in) const override { return in[1]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[1].shape;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto kernel = arithmetic(setup).average_pool_gradient;
    return for_each_image(
        setup, setup.out, [=](const auto& shape, const KernelCall& call, Index x, Index y) {
          kernel(shape, advance(call.input_data(0), y), advance(call.output_data(), x));
        });
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(on_device(setup.out.shape, true, true), 1);
  }
};

class Pool final : public PoolBase {
 public:
  Pool(std::string_view name, const PoolOptions& options, bool average, DType dtype)
      : PoolBase(name, options, OperandRoles::all),
        average_(average),
        is_integer_(is_integer(dtype)) {}

  DeviceSupport device_support() const override {
    return is_integer_ ? DeviceSupport::none : DeviceSupport::kernel;
  }

  TensorType infer(const Operands& in) const override { return pooled(in[0].dtype, in[0].shape); }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    const PoolOptions& own = options();
    for (int i = 0; i < 2 && !own.ceil_mode; ++i) {
      out[0].shape[1 + i] = windows_along(in[0].shape[1 + i], own.window[i],
                                          own.stride.value_or(own.window)[i], own.padding[i]);
    }
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto kernel = average_ ? arithmetic(setup).average_pool : arithmetic(setup).max_pool;
    if (is_integer_) return by_rows(setup, kernel);
    return for_each_image(
        setup, setup.in[0], [=](const auto& shape, const KernelCall& call, Index x, Index y) {
          kernel(shape, advance(call.input_data(0), x), advance(call.output_data(), y));
        });
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(on_device(setup.in[0].shape, average_, false), 1);
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    if (average_) return make<AveragePoolGradient>({backward.gradient, backward.in[0]}, options());
    const Value& x = backward.in[0];
    const Value choices = make<MaxPoolChoices>({backward.gradient.graph().enter(x)}, options());
    return make<MaxPoolGradient>({choices, backward.gradient, backward.out, x}, options());
  }

 private:
  /// Pools of levels lie between convolutions that divide one image among threads. Dividing it too
  /// lets each thread read the rows that it has just written.
  Kernel by_rows(const KernelSetup& setup, decltype(kernels::Arithmetic::max_pool) kernel) const {
    const kernels::Pooling whole = pooling(setup.in[0].shape);
    const Index images = setup.out.shape[0];
    const Index height = whole.height.output;
    const auto pool_rows = [=, image_bytes = setup.in[0].bytes() / images,
                            row_bytes = setup.out.bytes() / images / height](const KernelCall& call,
                                                                             Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        kernels::Pooling part = whole;
        part.height.output = 1;
        part.height.padding -= row % height * whole.height.stride;
        kernel(part, advance(call.input_data(0), row / height * image_bytes),
               advance(call.output_data(), row * row_bytes));
      }
    };
    const auto window = static_cast<double>(whole.height.size * whole.width.size);
    return split(setup, images * height, window * memory_cost(setup.out.bytes()), pool_rows);
  }

  bool average_;
  bool is_integer_;
};

Value pool(std::string_view name, const Arg& x, const PoolOptions& options, bool average) {
  if (average || x.rank() != 4 || !is_integer(x.dtype())) require_images(name, x);
  return from_channels_last(
      make<Pool>({to_channels_last(x, options.layout)}, name, options, average, x.dtype()),
      options.layout);
}

}  // namespace
}  // namespace detail

Value max_pool2d(const Arg& x, const PoolOptions& options) {
  return detail::pool("max_pool2d", x, options, false);
}

Value avg_pool2d(const Arg& x, const PoolOptions& options) {
  return detail::pool("avg_pool2d", x, options, true);
}

Value global_avg_pool2d(const Arg& x, Layout layout) {
  detail::require_images("global_avg_pool2d", x);
  return mean(x, layout == Layout::channels_last ? Axes{1, 2} : Axes{2, 3}, {.keep_dims = true});
}

}  // namespace troupe
