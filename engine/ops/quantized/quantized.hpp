#pragma once

#include <optional>

#include <troupe/ops.hpp>

#include "kernels/core/index.hpp"

// Ops on quantized values, and products with weights of a narrow type. Each has a kernel for the
// CPU, and expands to ordinary ops for GPUs, gradients and export. "Bytes" means i8 or u8.
namespace troupe::detail {

using kernels::Index;

constexpr bool is_byte(DType dtype) { return dtype == i8 || dtype == u8; }

/// The reals `(levels - zero) * scale`. `scale` is f32, and `zero` has the type of `levels`. Each
/// of the two is a scalar, or else
///
///  - with no `block`, a vector with an element for each position of `axis`, or
///  - of the shape of `levels`, except that `block` positions of `axis` share an element.
struct Quantized {
  Value levels;
  Value scale;
  Value zero;
  int axis = 0;
  Index block = 0;

  bool is_per_tensor() const { return scale.rank() == 0 && zero.rank() == 0; }
  /// Whether the scale and the zero vary along no axis but that one.
  bool is_per(int wanted) const { return is_per_tensor() || (block == 0 && axis == wanted); }
  /// `scale` or `zero`, shaped to broadcast against `levels`.
  Value spread(const Value& parameter) const;
};

/// The least and the greatest level.
struct LevelRange {
  Index low = 0;
  Index high = 0;

  static LevelRange of(DType dtype, int bits = 0);
};

/// `x / scale`, rounded with ties to even, plus `zero`, and clamped to `range`. The result has the
/// type of `zero`. Both parameters broadcast against `x`.
Value quantize(const Value& x, const Value& scale, const Value& zero, LevelRange range);
Value dequantize(const Quantized& x);
/// The operand of `dequantize`, if `x` is its result on bytes.
std::optional<Quantized> as_dequantized(const Value& x);

/// `quantize(dequantize(a) + dequantize(b), ...)` as one op, for results of `as_dequantized`, a
/// scalar of f32 and a scalar byte. It is null unless the two are alike, and are per tensor.
Value add_levels(const Quantized& a, const Quantized& b, const Value& scale, const Value& zero,
                 LevelRange range);

/// `x` in u8, with the scale and the zero that just cover its elements and 0.
Quantized quantize_by_range(const Value& x);

/// Each u8 of the last axis as `8 / bits` elements of `dtype`, from the lowest bits up.
Value unpack(const Value& bytes, int bits, DType dtype);
/// The `bits` of the `unpack` that `levels` is a rearrangement of, or else 8.
int stored_bits(const Value& levels);

/// How a window slides over channels-last images, whose padding is the zero point.
struct IntegerWindow {
  Size2d stride{1, 1};
  Size2d dilation{1, 1};
  Size2d before{0, 0};
  Size2d after{0, 0};
  Index groups = 1;
};

/// The exact product of two operands of bytes, less their zero points, plus a bias. With a window
/// it is as `conv2d`, and otherwise as `matmul` on matrices.
struct IntegerProduct {
  Value a;
  Value a_zero;  ///< A scalar.
  Value b;
  Value b_zero;  ///< A scalar, or a vector with an element for each column.
  Value bias{};  ///< Null, or i32 with an element for each column.
  std::optional<IntegerWindow> window{};

  /// Without a scale, the result is the sums, in i32. With one, which is shaped as `b_zero` may be,
  /// it is their product with the scale, in f32.
  Value scale{};
  /// With this scalar too, that product is rounded to bytes as by `quantize`.
  Value zero{};
  LevelRange range{};
  Value offset{};  ///< Null, or f32 for each column, which is added just before that rounding.
};

Value apply(const IntegerProduct& product);
/// The argument of `apply`, if `x` is its result.
std::optional<IntegerProduct> as_integer_product(const Value& x);

struct WeightOptions {
  bool is_transposed = false;  ///< Whether the weights are `[columns, depth]`.
  /// Whether each block of each row of `x` may first be rounded to 8 bits, which is faster.
  bool may_round_input = false;
};

/// `matmul(x, dequantize(weights))`, which reads the weights in their stored size. It is null
/// unless `x` is f32, and `weights` is a matrix of bytes that the kernels take.
Value weight_product(const Value& x, const Quantized& weights, WeightOptions options);
/// The same for `matmul(x, b)`, where `b` is a constant matrix of f16 or bf16, or its cast to f32.
Value half_weight_product(const Arg& x, const Value& b, bool is_transposed);

}  // namespace troupe::detail
