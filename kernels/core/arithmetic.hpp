#pragma once

#include <cstdint>

#include "kernels/core/epilogue.hpp"
#include "kernels/core/index.hpp"

// The kernels that have one build per element type and instruction set. All are plain functions
// on raw memory. An output element's bits never depend on how the output was cut into calls.
namespace troupe::kernels {

// clang-format off
enum class Unary : std::uint8_t {
  neg, abs, sign, square, relu,  // For every numeric type; the rest need floating point.
  exp, expm1, log, log1p, sqrt, rsqrt, reciprocal, sin, cos, tanh, sigmoid, erf, softplus,
  floor, ceil, round, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh
};
// clang-format on

/// `relu_gate(a, b)` is `b > 0 ? a : 0`, and `tanh_gate(a, b)` is `a * (1 - b * b)`. They and
/// `fmod` need floating point.
enum class Binary : std::uint8_t {
  add,
  sub,
  mul,
  div,
  maximum,
  minimum,
  pow,
  fmod,
  relu_gate,
  tanh_gate
};

enum class Comparison : std::uint8_t { less, less_equal, equal, not_equal };

enum class Reducer : std::uint8_t { sum, max, min };

/// A run of consecutive elements, or one element repeated.
struct Run {
  const void* data = nullptr;
  bool repeats = false;
};

using BinaryKernel = void (*)(Run a, Run b, void* y, Index count);
/// Reduces the middle axis of `x`, for the first `columns` of each `shape.inner`.
using ReduceKernel = void (*)(const void* x, void* y, Around shape, Index columns);

/// Where the rows, or the columns, of a matrix start: `table[i]`, or else `i * stride`.
struct Offsets {
  const Index* table = nullptr;
  Index stride = 0;
  Index run = 1;  ///< The table is made of runs of this many adjacent offsets.
};

/// `c = a * b`, where `a(i, k)` is at `a + a_rows[i] + a_depth[k]`. Offset tables make a
/// transposed matrix, and a convolution's patches, operands that need no copy.
struct Product {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  const void* a = nullptr;
  Offsets a_rows;
  Offsets a_depth;
  const void* b = nullptr;
  Index b_depth_stride = 0;
  Index b_column_stride = 1;  ///< Either this or `b_depth_stride` is 1.
  void* c = nullptr;
  Index c_row_stride = 0;
  bool accumulate = false;  ///< Adds to `c` instead of replacing it.
  /// `b` is from `Arithmetic::pack`, and its strides are not used.
  bool b_is_packed = false;
  Epilogue epilogue{};
};

/// How a window moves along one axis of an image.
struct Slide {
  Index input = 0;
  Index output = 0;
  Index size = 1;
  Index stride = 1;
  Index dilation = 1;
  Index padding = 0;  ///< Before the first element.

  /// The inputs under one undilated window, of those within `margin` of the image.
  constexpr Range covered(Index place, Index margin = 0) const {
    const Index start = (place * stride) - padding;
    return {std::max(start, -margin), std::min(start + size, input + margin)};
  }
};

/// A pooling of one channels-last image.
struct Pooling {
  Slide height;
  Slide width;
  Index channels = 0;
  bool count_padding = false;  ///< Averages divide by the padded window.

  /// Of the average at one output pixel.
  constexpr Index divisor(Index y, Index x) const {
    return height.covered(y, count_padding ? height.padding : 0).size() *
           width.covered(x, count_padding ? width.padding : 0).size();
  }
};

/// How the pixels of one tile compare in size. The transforms mix them, so every result of a tile
/// has a rounding error in proportion to its largest pixel, even where its window lacks that one.
struct TileStats {
  /// How many times larger than a window's largest pixel another may be.
  static constexpr float widest_ratio = 64;

  float largest = 0;               ///< In magnitude.
  std::uint16_t zero_windows = 0;  ///< A bit for each window that has only zeros, row by row.
  /// A pixel is past that ratio to some other window, could overflow, or is not finite.
  bool is_uneven = false;
};

/// Some tiles of a batch of channels-last images, for Winograd's 3x3 convolution. Each tile is a
/// square of outputs. Transformed, it is one row in each of `(side + 2)^2` matrices: the planes.
struct TileBlock {
  Index side = 2;  ///< 2 or 4.
  Slide height;
  Slide width;
  Range tiles;         ///< Numbered through all images, row by row.
  Index pixel_stride;  ///< In the images.
  Index channels;      ///< How many of each pixel's to take.
  Index row_stride;    ///< In a plane. It has room for whole vectors.
  Index plane_stride;
  /// Null, or one for each tile. Spreading writes them. Gathering then leaves out the uneven tiles,
  /// and gives exactly 0 for a window of zeros.
  TileStats* stats = nullptr;
};

/// Some rows of the nine matrices of a 3x3 filter, and the same of its planes.
struct FilterBlock {
  Index side = 2;
  Index depth;  ///< All the rows of a matrix.
  Range rows;
  Index columns;
  Index filter_stride;    ///< From one row of the filter to the next.
  bool mirrored = false;  ///< Takes the nine in reverse.
};

/// The transforms of Winograd's convolution, and their transposes, which give a filter's gradient.
struct WinogradKernels {
  void (*transform_input)(const TileBlock&, const void* images, void* planes) = nullptr;
  /// Each plane is packed, as by `Arithmetic::pack`. For a side of 4, the filter itself follows
  /// them, packed as one matrix.
  void (*transform_filter)(const FilterBlock&, const void* filter, void* planes) = nullptr;
  void (*transform_output)(const TileBlock&, const void* planes, void* images,
                           const Epilogue&) = nullptr;
  void (*transform_output_gradient)(const TileBlock&, const void* images, void* planes) = nullptr;
  /// From planes that are not packed, with `Strips::padded` elements in a row.
  void (*transform_filter_gradient)(const FilterBlock&, const void* planes, Index plane_stride,
                                    void* filter) = nullptr;
};

/// One optimizer step. `kind` says which fields and moments are used.
struct OptimizerStep {
  enum class Kind : std::uint8_t { plain, momentum, nesterov, rmsprop, adam };
  Kind kind = Kind::plain;
  double rate = 0;
  double first_decay = 0;   ///< Momentum, or Adam's beta1.
  double second_decay = 0;  ///< RMSprop's alpha, or Adam's beta2.
  double epsilon = 0;
  double weight_scale = 1;  ///< Decoupled weight decay.
  double root_scale = 1;    ///< Adam's bias correction of the root of the second moment.
};

/// State that a kernel reads from `before` and writes to `after`. They may be the same memory.
struct Transition {
  const void* before = nullptr;
  void* after = nullptr;
};

struct OptimizerState {
  Transition weights;
  Transition first;
  Transition second;
};

/// The kernels of one element type. What a type does not support is null.
struct Arithmetic {
  UnaryKernel (*unary)(Unary) = nullptr;
  BinaryKernel (*binary)(Binary) = nullptr;
  ReduceKernel (*reduce)(Reducer) = nullptr;
  UnaryKernel from_bytes = nullptr;  ///< Converts u8, which is how images come.
  void (*multiply)(const Product&) = nullptr;
  /// Copies a product's `b` in the order that `multiply` reads it. `Strips` gives the size.
  void (*pack)(const Product&, void* packed) = nullptr;
  /// A product in which each column has its own `a`: that of column `j` starts at `a + j`. It takes
  /// offset tables.
  void (*multiply_depthwise)(const Product&) = nullptr;
  WinogradKernels winograd{};  ///< Only for f32, from AVX2 on.
  void (*softmax)(const void* x, void* y, Index rows, Index length, bool logarithm) = nullptr;
  void (*max_pool)(const Pooling&, const void* x, void* y) = nullptr;
  /// Where in its window each maximum is, as integers of an element's size. The first of equal ones
  /// wins, and NaN beats any number.
  void (*max_pool_choices)(const Pooling&, const void* x, void* choices) = nullptr;
  /// `gate` is null, or is laid out like `dy`, which counts as 0 where the gate is not positive.
  void (*max_pool_gradient)(const Pooling&, const void* choices, const void* dy, const void* gate,
                            void* dx) = nullptr;
  void (*average_pool)(const Pooling&, const void* x, void* y) = nullptr;
  void (*average_pool_gradient)(const Pooling&, const void* dy, void* dx) = nullptr;
  void (*apply_optimizer)(const OptimizerStep&, const OptimizerState&, const void* gradient,
                          Range) = nullptr;
};

}  // namespace troupe::kernels
