#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"
#include "kernels/core/weights.hpp"

// The table of kernels on 8-bit activations. A quantized value stands for `(level - zero) * scale`.
// Sums are exact in i32, so they are the same on every instruction set.
namespace troupe::kernels {

/// How reals become levels: `clamp(round(x) + zero, low, high)`, with ties rounded to even. NaN
/// gives `low`.
struct Levels {
  std::int32_t zero = 0;
  std::int32_t low = 0;
  std::int32_t high = 0;
};

/// A convolution of a channels-last image. A matrix product is the case in which each row of the
/// matrix is a row of one pixel, and the window is 1x1.
struct IntegerShape {
  Slide height;
  Slide width;
  Index channels = 0;
  Index filters = 0;
  Index groups = 1;

  constexpr bool is_depthwise() const {
    return groups > 1 && groups == channels && groups == filters;
  }
  /// Whether each row of the window is one segment. Otherwise each of its pixels is.
  constexpr bool joins_taps() const { return groups == 1 && width.dilation == 1; }
  /// How many matrices of weights there are, one after another.
  constexpr Index matrices() const { return is_depthwise() ? 1 : groups; }
  /// The layout of each of those.
  constexpr IntegerPanels layout() const {
    if (joins_taps()) return {height.size, width.size * channels, filters};
    return {height.size * width.size, channels / groups, filters / matrices()};
  }
};

/// Some rows and filters of the convolution of one image.
struct IntegerProduct {
  IntegerShape shape;
  Range rows;     ///< Of the output.
  Range columns;  ///< Of each matrix of weights. It starts at a panel.

  const void* input = nullptr;
  bool is_signed = false;  ///< Whether the input is i8, and not u8.
  std::int32_t zero = 0;   ///< The input's zero point, which is also its padding.
  const std::byte* weights = nullptr;
  const std::int32_t* bias = nullptr;  ///< One for each filter, or null.

  /// For i32, the output is the sums. For f32, it is `epilogue` of the sums times `scales`. For i8
  /// and u8, it is the sums times `scales`, plus `offsets`, as `levels`.
  DType dtype = i32;
  void* output = nullptr;
  Run scales{};                    ///< One f32 for each filter.
  const float* offsets = nullptr;  ///< One for each filter, or null.
  Levels levels{};
  Epilogue epilogue{};
};

/// Levels of i8 or u8, and what they stand for.
struct ScaledLevels {
  const void* data = nullptr;
  bool is_signed = false;
  float scale = 1;
  std::int32_t zero = 0;
};

struct QuantizedKernels {
  /// Roughly how many multiply-adds `multiply` does in a nanosecond.
  double speed = 0;
  /// Writes the low bytes of `levels` of `x / scale`.
  void (*quantize)(const float* x, float scale, Levels levels, void* y, Index count) = nullptr;
  void (*dequantize)(ScaledLevels x, float* y, Index count) = nullptr;
  /// Writes the low bytes of `levels` of the sum. The operands must be of one type.
  void (*add)(ScaledLevels a, ScaledLevels b, Levels levels, void* y, Index count) = nullptr;
  /// The least and the greatest of `x` and 0. NaN is passed over.
  std::array<float, 2> (*extremes)(const float* x, Index count) = nullptr;
  void (*multiply)(const IntegerProduct&, void* scratch) = nullptr;
  /// What `multiply` needs for at most that many rows of output.
  Index (*scratch_bytes)(const IntegerShape&, Index rows) = nullptr;
  /// A product with 4-bit weights, which first rounds each block of each row of `a` to 8 bits with
  /// a scale of its own. A block may have at most `widest_rounded_block` steps.
  void (*multiply_rounded)(const WeightProduct&, void* scratch) = nullptr;
};

/// The sum of a block's levels must fit in 16 bits.
inline constexpr Index widest_rounded_block = 256;

/// The scratch memory of `multiply_rounded` for one row: each block has its scale and its sum too.
constexpr Index rounded_row_bytes(const WeightPanels& layout) {
  return layout.blocks() * (layout.block + 8);
}

}  // namespace troupe::kernels
