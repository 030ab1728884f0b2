#include "engine/ops/image.hpp"
#include "engine/ops/quantized/shared.hpp"
#include "engine/ops/size.hpp"
#include "kernels/cpu/pack_weights.hpp"

namespace troupe::detail {
namespace {

using kernels::IntegerShape;
using MaybeWindow = std::optional<IntegerWindow>;

Attributes attributes_of(const MaybeWindow& window) {
  if (!window) return {};
  return {{"stride", window->stride},
          {"dilation", window->dilation},
          {"before", window->before},
          {"after", window->after},
          {"groups", window->groups}};
}

/// The batch of the operands of a product of matrices.
Shape batch_of(const Shape& matrices) { return sub_shape(matrices, 0, matrices.rank() - 2); }

/// What the weights `b` say of the product's shape, which is all that their layout depends on.
IntegerShape shape_of_weights(const MaybeWindow& window, const Shape& b) {
  if (!window) return {.width = {.input = 1, .output = 1}, .channels = b[-2], .filters = b[-1]};
  const auto slide = [&](int i) {
    return kernels::Slide{.size = b[i],
                          .stride = window->stride[i],
                          .dilation = window->dilation[i],
                          .padding = window->before[i]};
  };
  return {slide(0), slide(1), b[2] * window->groups, b[3], window->groups};
}

/// Packs the weights and their zero points: each group of a filter, or each matrix of a batch.
class PackIntegers final : public Builtin {
 public:
  explicit PackIntegers(const MaybeWindow& window)
      : Builtin("pack_integers", attributes_of(window)), window_(window) {}

  TensorType infer(const Operands& in) const override {
    const Shape& b = in[0].shape;
    if (!b.is_known()) return {u8, {any_dim, any_dim}};
    const IntegerShape shape = shape_of_weights(window_, b);
    return {u8, {window_ ? shape.matrices() : batch_of(b).size(), shape.layout().bytes()}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const IntegerShape shape = shape_of_weights(window_, setup.in[0].shape);
    const kernels::IntegerPanels layout = shape.layout();
    const Index zero_stride = setup.in[1].shape.size() == 1 ? 0 : 1;
    const auto pack = [=, is_filter = window_.has_value(), is_signed = setup.in[0].dtype == i8](
                          const KernelCall& call, Index number) {
      const Index matrix = number / layout.panels();
      const Index column = is_filter ? matrix * layout.columns : 0;
      const Index first = is_filter ? column : matrix * shape.channels * shape.filters;
      kernels::pack_panel(layout, number % layout.panels(), is_signed,
                          {advance(call.input_data(0), first), shape.filters, 1},
                          {advance(call.input_data(1), column * zero_stride), 0, zero_stride},
                          static_cast<std::byte*>(call.output_data()) + (matrix * layout.bytes()));
    };
    return pack_panels(setup, setup.out.shape[0] * layout.panels(), pack);
  }

  DeviceSupport device_support() const override { return DeviceSupport::none; }

 private:
  MaybeWindow window_;
};

class MultiplyIntegers final : public QuantizedOp {
 public:
  /// The operands, of which the last three are optional. An empty bias stands for none.
  enum Part : std::uint8_t { a, b, b_zero, a_zero, bias, scale, zero, offset };

  MultiplyIntegers(const MaybeWindow& window, LevelRange range)
      : QuantizedOp(window ? "integer_conv2d" : "integer_matmul",
                    attributes_of(window).with({"range", std::array{range.low, range.high}})),
        window_(window),
        range_(range) {}

  IntegerProduct parts(std::vector<Value> in) const {
    in.resize(offset + 1);
    const Value given_bias = in[bias].shape() == Shape{0} ? Value() : in[bias];
    return {in[a],   in[a_zero], in[b],    in[b_zero], given_bias,
            window_, in[scale],  in[zero], range_,     in[offset]};
  }

  TensorType infer(const Operands& in) const override {
    require_parameters(in);
    const DType dtype = in.size() > zero ? in[zero].dtype : (in.size() > scale ? f32 : i32);
    const Shape& x = in[a].shape;
    if (window_) {
      const IntegerShape shape = convolution_of(in);
      return {dtype, {x[0], shape.height.output, shape.width.output, shape.filters}};
    }
    if (!dims_agree(x[-1], in[b].shape[-2])) {
      fail(Errc::shape_mismatch, "{} has {} columns but {} has {} rows", in[a], x[-1], in[b],
           in[b].shape[-2]);
    }
    Lengths dims(broadcast(batch_of(x), batch_of(in[b].shape)));
    dims.push_back(x[-2]);
    dims.push_back(in[b].shape[-1]);
    return {dtype, Shape(dims)};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    if (window_) return from.operand == a && from.axis == 0 ? 0 : -1;
    const int summed = in[from.operand].rank() - (from.operand == a ? 1 : 2);
    if (from.operand > b) return std::max(in[a].rank(), in[b].rank()) - 1;
    return from.axis == summed ? -1 : broadcast_axis(in, from);
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape.back() = in[b].shape.back();
    for (int i = 0; window_ && i < 2; ++i) {
      out[0].shape[1 + i] =
          windows_along(in[a].shape[1 + i] + (window_->before[i] + window_->after[i]),
                        ((in[b].shape[i] - 1) * window_->dilation[i]) + 1, window_->stride[i], 0);
    }
  }

  Fusibility fusibility() const override { return Fusibility::any; }
  std::size_t packed_operands() const override { return 2; }
  std::shared_ptr<const Builtin> packer(const Operands& /*in*/, kernels::Isa /*isa*/,
                                        bool /*is_constant*/) const override {
    return std::make_shared<const PackIntegers>(window_);
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Items items = items_of(setup.in);
    const IntegerShape& shape = items.shape;
    const kernels::QuantizedKernels& table = quantized_kernels(setup);
    const kernels::IntegerPanels layout = shape.layout();
    const Index weight_bytes = shape.matrices() * layout.bytes();
    const Index input_bytes = shape.height.input * shape.width.input * shape.channels;
    const Index outputs = setup.out.shape.size() / items.count;
    const double item_cost = static_cast<double>(shape.height.output * shape.width.output) *
                             static_cast<double>(weight_bytes) / table.speed;
    const double cost = static_cast<double>(items.count) * (item_cost + memory_cost(weight_bytes));
    const Index wanted = product_piece_count(setup, cost);
    const Index item_parts = std::min(wanted, items.count);
    const Division division({shape.height.output, layout.columns, item_cost,
                             memory_cost(weight_bytes), 2 * memory_cost(input_bytes)},
                            kernels::ceil_div(wanted, item_parts),
                            item_parts > 1 ? 1 : setup.threads);

    const kernels::IntegerProduct whole{
        .shape = shape,
        .is_signed = setup.in[a].dtype == i8,
        .dtype = setup.out.dtype,
        .scales = {.repeats = setup.in.size() > scale && setup.in[scale].shape.size() == 1}};
    const auto compute = [=, multiply = table.multiply, range = range_,
                          epilogue_of = EpilogueMaker(setup), has_offset = setup.in.size() > offset,
                          has_bias = setup.in[bias].shape.size() > 0](const KernelCall& call) {
      kernels::IntegerProduct product = whole;
      product.rows = division.rows_of(call.piece() % division.pieces());
      product.columns = division.columns_of(call.piece() % division.pieces());
      product.zero = level_at(call.input_data(a_zero), whole.is_signed);
      if (has_bias) product.bias = static_cast<const std::int32_t*>(call.input_data(bias));
      if (has_offset) product.offsets = static_cast<const float*>(call.input_data(offset));
      if (whole.dtype != i32) product.scales.data = call.input_data(scale);
      if (is_byte(whole.dtype))
        product.levels = levels_of(range, call.input_data(zero), whole.dtype == i8);
      const Range own = share(items.count, item_parts, call.piece() / division.pieces());
      for (Index item = own.begin; item < own.end; ++item) {
        const auto at = items.walk.at(item);
        const Index first = item * outputs * size_of(whole.dtype);
        product.input = advance(call.input_data(a), at[0] * input_bytes);
        product.weights =
            static_cast<const std::byte*>(call.input_data(b)) + (at[1] * weight_bytes);
        product.output = advance(call.output_data(), first);
        product.epilogue = epilogue_of(call).from(0, first);
        multiply(product, call.scratch());
      }
    };
    return {.compute = keep(setup, compute),
            .pieces = item_parts * division.pieces(),
            .cost = cost,
            .scratch_bytes = table.scratch_bytes(shape, division.most_rows())};
  }

  // Sums of products of bytes are exact in f64.
  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const IntegerProduct product = parts(in);
    const Value left = cast(product.a, f64) - cast(product.a_zero, f64);
    const Value right = cast(product.b, f64) - cast(product.b_zero, f64);
    Value sums;
    if (window_) {
      const auto [stride, dilation, before, after, groups] = *window_;
      sums = conv2d(pad_by(left, {0, before[0], before[1], 0}, {0, after[0], after[1], 0}), right,
                    {.stride = stride, .dilation = dilation, .groups = groups});
    } else {
      sums = matmul(left, right);
    }
    sums = cast(cast(sums, i64), i32);
    if (product.bias) sums = sums + product.bias;
    if (!product.scale) return {sums};
    Value reals = cast(sums, f32) * product.scale;
    if (product.offset) reals = reals + product.offset;
    return {product.zero ? round_to_levels(reals, product.zero, range_) : reals};
  }

 private:
  /// The images, or the matrices of the result. `walk` finds each one's two operands.
  struct Items {
    IntegerShape shape;
    Index count;
    kernels::Walk<2> walk;
  };

  void require_parameters(const Operands& in) const {
    for (const auto [levels, centre] : {std::array{a, a_zero}, std::array{b, b_zero}}) {
      if (!is_byte(in[levels].dtype) || in[centre].dtype != in[levels].dtype) {
        fail(Errc::type_mismatch, "{} and its zero point {} must both be i8 or both be u8",
             in[levels], in[centre]);
      }
      if (window_ ? in[levels].shape.rank() != 4 : in[levels].shape.rank() < 2)
        fail(Errc::shape_mismatch, "{} has the wrong rank", in[levels]);
    }
    const Index columns = in[b].shape[-1];
    const auto require_fit = [&](Part part, bool has_type, const Shape& other) {
      if (has_type && (in[part].shape == other || in[part].shape.is_compatible({columns}))) return;
      fail(has_type ? Errc::shape_mismatch : Errc::type_mismatch,
           "{} cannot be a zero point, a scale or a bias of {}", in[part], in[b]);
    };
    require_fit(b_zero, true, {});
    require_fit(bias, in[bias].dtype == i32, {0});
    if (in.size() > scale) require_fit(scale, in[scale].dtype == f32, {});
    if (in.size() > offset) require_fit(offset, in[offset].dtype == f32, {columns});
    in.require_rank(a_zero, 0);
    if (in.size() <= zero) return;
    in.require_rank(zero, 0);
    if (!is_byte(in[zero].dtype)) fail(Errc::type_mismatch, "its result cannot be {}", in[zero]);
  }

  IntegerShape convolution_of(const Operands& in) const {
    const Shape& x = in[a].shape;
    const Shape& filter = in[b].shape;
    const Index groups = window_->groups;
    if (!filter.is_known() || filter.size() == 0 || groups < 1 || filter[3] % groups != 0)
      fail(Errc::shape_mismatch, "{} cannot be a filter of {} groups", in[b], groups);
    IntegerShape shape = shape_of_weights(window_, filter);
    if (!dims_agree(x[3], shape.channels)) {
      fail(Errc::shape_mismatch, "the images have {} channels but the filter takes {}", x[3],
           shape.channels);
    }
    auto elements = static_cast<double>(shape.channels);
    for (int i = 0; kernels::Slide * slide : {&shape.height, &shape.width}) {
      kernels::Slide padded = *slide;
      slide->input = x[1 + i];
      padded.padding = 0;
      padded.input =
          slide->input == any_dim ? any_dim : slide->input + window_->before[i] + window_->after[i];
      slide->output = with_output(padded).output;
      elements *= static_cast<double>(std::max<Index>(1, padded.input));
      ++i;
    }
    if (elements > 0x1p40) fail(Errc::invalid_argument, "a padded image has over 2^40 elements");
    return shape;
  }

  Items items_of(const Operands& in) const {
    const Shape& x = in[a].shape;
    if (window_) return {convolution_of(in), x[0], {x.dims().first(1), {{{1}, {0}}}}};
    Shape left = batch_of(x);
    Shape right = batch_of(in[b].shape);
    Index rows = x[-2];
    // With one shared `b`, the batch of `a` is more rows of a single product.
    if (right.size() == 1) {
      rows *= left.size();
      left = right = {};
    }
    IntegerShape shape = shape_of_weights(window_, in[b].shape);
    shape.height = {.input = rows, .output = rows};
    const Shape batch = broadcast(left, right);
    return {shape,
            batch.size(),
            {batch.dims(),
             {broadcast_strides(left, batch.rank()), broadcast_strides(right, batch.rank())}}};
  }

  MaybeWindow window_;
  LevelRange range_;
};

}  // namespace

Value apply(const IntegerProduct& product) {
  std::vector<Arg> operands{
      product.a, product.b, product.b_zero, product.a_zero,
      product.bias ? product.bias : product.a.graph().constant(Tensor::full({i32, {0}}, 0))};
  for (const Value& optional : {product.scale, product.zero, product.offset}) {
    if (optional) operands.emplace_back(optional, operands[0].where());
  }
  return make_quantized<MultiplyIntegers>(operands, product.window, product.range);
}

std::optional<IntegerProduct> as_integer_product(const Value& x) {
  const auto* op = op_of<MultiplyIntegers>(x);
  if (op == nullptr) return std::nullopt;
  std::vector<Value> in;
  for (const Node* input : node_of(x).inputs) in.push_back(handle_of(*input));
  return op->parts(in);
}

}  // namespace troupe::detail
