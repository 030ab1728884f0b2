#include "engine/ops/internal.hpp"
#include "engine/ops/quantized/shared.hpp"
#include "engine/ops/size.hpp"
#include "engine/ops/view.hpp"

// The ops between reals and levels.
namespace troupe::detail {
namespace {

int same_axis(OperandAxis from) { return from.operand == 0 ? from.axis : -1; }

/// For f32, one scale and one zero, and levels that are bytes.
class Quantize final : public QuantizedOp {
 public:
  explicit Quantize(LevelRange range)
      : QuantizedOp("quantize", {{"low", range.low}, {"high", range.high}}), range_(range) {}

  TensorType infer(const Operands& in) const override { return {in[2].dtype, in[0].shape}; }
  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return same_axis(from);
  }
  RowSplit row_split(const KernelSetup& setup) const override {
    return broadcast_split(setup.in, setup.out, setup.out.shape.rank());
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto body = [kernel = quantized_kernels(setup).quantize, range = range_,
                       is_signed = setup.out.dtype == i8](const KernelCall& call, Range part) {
      const kernels::Levels levels = levels_of(range, call.input_data(2), is_signed);
      kernel(static_cast<const float*>(call.input_data(0)) + part.begin,
             *static_cast<const float*>(call.input_data(1)), levels,
             advance(call.output_data(), part.begin), part.size());
    };
    return split(setup, setup.out.shape.size(), memory_cost(setup.in[0].bytes()), body,
                 element_grain);
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    return {round_to_levels(in[0] / in[1], in[2], range_)};
  }

 private:
  LevelRange range_;
};

Value dequantize_plainly(const Quantized& x) {
  const DType whole = size_of(x.levels.dtype()) < 4 ? f32 : i64;
  return cast(cast(x.levels, whole) - cast(x.spread(x.zero), whole), f32) * x.spread(x.scale);
}

/// For levels that are bytes. Its operands are the levels, the scale and the zero.
class Dequantize final : public QuantizedOp {
 public:
  Dequantize(int axis, Index block)
      : QuantizedOp("dequantize", {{"axis", axis}, {"block", block}}), axis_(axis), block_(block) {}

  Quantized operand(const std::vector<Value>& in) const {
    return {in[0], in[1], in[2], axis_, block_};
  }

  TensorType infer(const Operands& in) const override {
    const Shape& shape = in[0].shape;
    for (const std::size_t i : {1, 2}) {
      if (in[i].shape.rank() == 0 || (block_ == 0 && in[i].shape == Shape{1})) continue;
      const Index length = shape[axis_];
      const Shape wanted =
          block_ == 0 ? Shape{length}
                      : with_dim(shape, axis_,
                                 length == any_dim ? any_dim : kernels::ceil_div(length, block_));
      if (!in[i].shape.is_compatible(wanted)) {
        fail(Errc::shape_mismatch, "the {} of {} must have the shape {}, and not {}",
             i == 1 ? "scales" : "zero points", in[0], wanted, in[i].shape);
      }
    }
    return {f32, shape};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    if (is_per_tensor(in[1].rank(), in[2].rank())) return same_axis(from);
    return from.axis != axis_ && (from.operand == 0 || block_ > 0) ? from.axis : -1;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
  }
  RowSplit row_split(const KernelSetup& setup) const override {
    if (!is_per_tensor(setup.in[1].shape.rank(), setup.in[2].shape.rank())) return {};
    return broadcast_split(setup.in, setup.out, setup.out.shape.rank());
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index size = setup.out.shape.size();
    const std::array varies{setup.in[1].shape.size() > 1, setup.in[2].shape.size() > 1};
    const bool is_uniform = !varies[0] && !varies[1];
    const kernels::Around shape =
        is_uniform ? kernels::Around{1, 1, size} : around(setup.out.shape, axis_, axis_ + 1);
    const auto body = [=, kernel = quantized_kernels(setup).dequantize,
                       block = is_uniform ? 0 : block_,
                       is_signed = setup.in[0].dtype == i8](const KernelCall& call, Range part) {
      // Each turn takes a run of elements that share their parameters, or else have consecutive
      // ones.
      const bool shares = is_uniform || (shape.inner > 1) != (block > 0);
      for (Index at = part.begin, run = 0; at < part.end; at += run) {
        const Index row = at / shape.inner;
        const Index position = row % shape.length;
        Index parameter = position;
        run = shape.inner > 1 ? shape.inner - (at % shape.inner) : shape.length - position;
        if (block > 0) {
          const Index blocks = kernels::ceil_div(shape.length, block);
          parameter = (((row / shape.length * blocks) + (position / block)) * shape.inner) +
                      (at % shape.inner);
          if (shares) run = std::min(run, block - (position % block));
        }
        run = std::min(run, part.end - at);
        const void* levels = advance(call.input_data(0), at);
        const float* scales =
            static_cast<const float*>(call.input_data(1)) + (varies[0] ? parameter : 0);
        const void* zeros = advance(call.input_data(2), varies[1] ? parameter : 0);
        float* reals = static_cast<float*>(call.output_data()) + at;
        if (shares) {
          kernel({levels, is_signed, *scales, level_at(zeros, is_signed)}, reals, run);
          continue;
        }
        for (Index i = 0; i < run; ++i) {
          const int steps = level_at(advance(levels, i), is_signed) -
                            level_at(advance(zeros, varies[1] ? i : 0), is_signed);
          reals[i] = static_cast<float>(steps) * scales[varies[0] ? i : 0];
        }
      }
    };
    return split(setup, size, (is_uniform ? 1 : 4) * memory_cost(4 * size), body, element_grain);
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    return {dequantize_plainly(operand(in))};
  }

 private:
  static bool is_per_tensor(int scale_rank, int zero_rank) { return scale_rank + zero_rank == 0; }

  int axis_;
  Index block_;
};

/// Its operands are two of levels, of one type and shape, then their zeros, then their scales in
/// units of the result's, and last the result's zero. All but the first two are scalars.
class AddLevels final : public QuantizedOp {
 public:
  explicit AddLevels(LevelRange range)
      : QuantizedOp("add_levels", {{"low", range.low}, {"high", range.high}}), range_(range) {}

  TensorType infer(const Operands& in) const override {
    if (!in[0].shape.is_compatible(in[1].shape))
      fail(Errc::shape_mismatch, "{} and {} must have one shape", in[0], in[1]);
    return {in[6].dtype, in[0].shape};
  }
  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override { return from.axis; }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto body = [kernel = quantized_kernels(setup).add, range = range_,
                       is_signed = std::array{setup.in[0].dtype == i8, setup.out.dtype == i8}](
                          const KernelCall& call, Range part) {
      const auto operand = [&](std::size_t i) {
        return kernels::ScaledLevels{advance(call.input_data(i), part.begin), is_signed[0],
                                     *static_cast<const float*>(call.input_data(4 + i)),
                                     level_at(call.input_data(2 + i), is_signed[0])};
      };
      kernel(operand(0), operand(1), levels_of(range, call.input_data(6), is_signed[1]),
             advance(call.output_data(), part.begin), part.size());
    };
    return split(setup, setup.out.shape.size(), 4 * memory_cost(setup.out.bytes()), body,
                 element_grain);
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    return {round_to_levels(
        dequantize_plainly({in[0], in[4], in[2]}) + dequantize_plainly({in[1], in[5], in[3]}),
        in[6], range_)};
  }

 private:
  LevelRange range_;
};

/// For each row of f32, the least and the greatest of its elements and 0.
struct RowExtremes final : QuantizedOp {
  RowExtremes() : QuantizedOp("row_extremes") {}

  TensorType infer(const Operands& in) const override {
    return {f32, with_dim(in[0].shape, in[0].shape.rank() - 1, 2)};
  }
  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.axis + 1 < in[0].rank() ? from.axis : -1;
  }
  RowSplit row_split(const KernelSetup& setup) const override {
    const int axes = setup.out.shape.rank() - 1;
    return {axes, {axes}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto body = [kernel = quantized_kernels(setup).extremes, length = setup.in[0].shape[-1]](
                          const KernelCall& call, Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        std::ranges::copy(
            kernel(static_cast<const float*>(call.input_data(0)) + (row * length), length),
            static_cast<float*>(call.output_data()) + (2 * row));
      }
    };
    return split(setup, setup.out.shape.size() / 2, memory_cost(setup.in[0].bytes()), body);
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    Sizes after(in[0].rank());
    after.back() = 1;
    const Value with_zero = pad_by(in[0], Sizes(after.size()), after);
    return {concat({min(with_zero, -1, {true}), max(with_zero, -1, {true})}, -1)};
  }
};

class Unpack final : public QuantizedOp {
 public:
  Unpack(int bits, DType dtype)
      : QuantizedOp("unpack", {{"bits", bits}, {"dtype", dtype}}), bits_(bits), dtype_(dtype) {}

  int bits() const { return bits_; }

  TensorType infer(const Operands& in) const override {
    const Shape& shape = in[0].shape;
    if (in[0].dtype != u8 || shape.rank() == 0)
      fail(Errc::type_mismatch, "packed elements must be an array of u8, not {}", in[0]);
    return {dtype_, with_dim(shape, shape.rank() - 1,
                             shape[-1] == any_dim ? any_dim : shape[-1] * (8 / bits_))};
  }
  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.axis + 1 < in[0].rank() ? from.axis : -1;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto body = [kernel = bits_ == 4 ? unpack_run<4> : unpack_run<2>, per_byte = 8 / bits_,
                       sign = dtype_ == i8 ? 1 << (bits_ - 1) : 0](const KernelCall& call,
                                                                   Range part) {
      kernel({static_cast<const std::uint8_t*>(call.input_data(0)) + part.begin,
              static_cast<std::size_t>(part.size())},
             sign, static_cast<std::uint8_t*>(call.output_data()) + (part.begin * per_byte));
    };
    return split(setup, setup.in[0].shape.size(), 4 * memory_cost(setup.out.bytes()), body,
                 element_grain);
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const int count = 1 << bits_;
    std::vector<int> places;
    for (int place = 1; place < 256; place *= count) places.push_back(place);
    const Value shifted = unsqueeze(cast(in[0], i32), -1) /
                          in[0].graph().constant(tensor(places, {std::ssize(places)}));
    Value levels = shifted - (shifted / count * count);
    if (dtype_ == i8) levels = levels - (levels / (count / 2) * count);
    Sizes sizes = sizes_of(in[0]);
    sizes.back() = sizes.back() * std::ssize(places);
    return {cast(reshape_to(levels, sizes), dtype_)};
  }

 private:
  /// `sign` is the sign bit of an element, or 0.
  template <int Bits>
  static void unpack_run(std::span<const std::uint8_t> bytes, int sign, std::uint8_t* to) {
    for (const int byte : bytes) {
      for (int shift = 0; shift < 8; shift += Bits)
        *to++ = static_cast<std::uint8_t>((((byte >> shift) & ((1 << Bits) - 1)) ^ sign) - sign);
    }
  }

  int bits_;
  DType dtype_;
};

}  // namespace

Value Quantized::spread(const Value& parameter) const {
  if (parameter.rank() == 0) return parameter;
  if (block > 0)
    return gather(parameter, positions_below(size_along(levels, axis), levels) / block, axis);
  Sizes sizes(levels.rank() - axis, 1);
  sizes[0] = product_of(sizes_of(parameter));
  return reshape_to(parameter, sizes);
}

LevelRange LevelRange::of(DType dtype, int bits) {
  const Index count = Index{1} << (bits > 0 ? bits : 8 * size_of(dtype));
  return is_unsigned(dtype) ? LevelRange{0, count - 1} : LevelRange{-count / 2, (count / 2) - 1};
}

Value round_to_levels(const Value& steps, const Value& zero, LevelRange range) {
  const Value level = apply_unary(kernels::Unary::round, steps) + cast(zero, steps.dtype());
  const auto low = static_cast<double>(range.low);
  // NaN fails the comparison, and so gives the lowest level.
  return cast(where(less(low, level), minimum(level, static_cast<double>(range.high)), low),
              zero.dtype());
}

Value quantize(const Value& x, const Value& scale, const Value& zero, LevelRange range) {
  if (x.dtype() != f32 || scale.dtype() != f32 || !is_byte(zero.dtype()) || scale.rank() > 0 ||
      zero.rank() > 0)
    return round_to_levels(x / scale, zero, range);
  return make_quantized<Quantize>({x, scale, zero}, range);
}

Value dequantize(const Quantized& x) {
  if (x.scale.dtype() != f32 || x.zero.dtype() != x.levels.dtype() || is_floating(x.zero.dtype())) {
    fail(Errc::type_mismatch, "{} cannot have scales of {} and zero points of {}", x.levels.type(),
         x.scale.dtype(), x.zero.dtype());
  }
  if (!is_byte(x.levels.dtype())) return dequantize_plainly(x);
  const bool is_plain = x.is_per_tensor();
  return make_quantized<Dequantize>({x.levels, x.scale, x.zero}, is_plain ? 0 : x.axis,
                                    is_plain ? 0 : x.block);
}

std::optional<Quantized> as_dequantized(const Value& x) {
  const auto* op = op_of<Dequantize>(x);
  if (op == nullptr) return std::nullopt;
  return op->operand({operand_of(x, 0), operand_of(x, 1), operand_of(x, 2)});
}

Value add_levels(const Quantized& a, const Quantized& b, const Value& scale, const Value& zero,
                 LevelRange range) {
  if (!a.is_per_tensor() || !b.is_per_tensor() || a.levels.dtype() != b.levels.dtype() ||
      symbolic_of(a.levels).shape != symbolic_of(b.levels).shape)
    return {};
  return make_quantized<AddLevels>(
      {a.levels, b.levels, a.zero, b.zero, a.scale / scale, b.scale / scale, zero}, range);
}

Quantized quantize_by_range(const Value& x) {
  if (x.dtype() != f32) fail(Errc::type_mismatch, "it takes f32, not {}", x.type());
  // Each row has some overhead, and the last axis of an image may be short.
  const Sizes sizes = sizes_of(x);
  const std::size_t kept = sizes.size() > 3 ? sizes.size() - 2 : std::max(1UL, sizes.size()) - 1;
  const Value rows = reshape_to(
      x, {product_of(std::span(sizes).first(kept)), product_of(std::span(sizes).subspan(kept))});
  const Value extremes = pad_by(make_quantized<RowExtremes>({rows}), {0, 0}, {1, 0});
  const Value low = min(extremes);
  const Value step = (max(extremes) - low) / 255;
  const Value scale = where(equal(step, 0), 1, step);
  const Value zero = cast(apply_unary(kernels::Unary::round, -low / scale), u8);
  return {quantize(x, scale, zero, LevelRange::of(u8)), scale, zero};
}

Value unpack(const Value& bytes, int bits, DType dtype) {
  return make_quantized<Unpack>({bytes}, bits, dtype);
}

int stored_bits(const Value& levels) {
  const Node* node = &node_of(levels);
  // An importer puts only a few ops after an `unpack`.
  for (int depth = 0; depth < 8 && node->op != nullptr; ++depth, node = node->inputs[0]) {
    if (const auto* op = dynamic_cast<const Unpack*>(node->op.get())) return op->bits();
    if (!is_reshape(*node->op) && node->op->name() != "slice" && node->op->name() != "transpose")
      break;
  }
  return 8;
}

}  // namespace troupe::detail
