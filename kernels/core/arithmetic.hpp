#pragma once

#include <cstdint>

#include <troupe/dtype.hpp>

#include "kernels/core/attention.hpp"
#include "kernels/core/epilogue.hpp"
#include "kernels/core/index.hpp"
#include "kernels/core/normalization.hpp"
#include "kernels/core/recurrence.hpp"

// The table of CPU kernels, of which there is one for each element type and instruction set. All
// kernels are plain functions on raw memory. The bits of an output element never depend on how the
// output was divided into calls, which is why results are the same at any thread count.
namespace troupe::kernels {

// clang-format off
enum class Unary : std::uint8_t {
  neg, abs, sign, square, relu,  // These take any numeric type, and the rest floating point.
  exp, expm1, log, log1p, sqrt, rsqrt, reciprocal, sin, cos, tanh, sigmoid, erf, softplus,
  gelu, gelu_tanh, silu, gelu_derivative, gelu_tanh_derivative, silu_derivative,
  floor, ceil, round, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh
};
// clang-format on

/// The two gates are the gradients of activations, where `a` is the incoming gradient and `b` the
/// activation's result. `relu_gate(a, b)` is `b > 0 ? a : 0`, and `tanh_gate(a, b)` is `a * (1 - b
/// * b)`. `leaky_relu(a, b)` is `a > 0 ? a : a * b`. These three and `fmod` need floating point.
enum class Binary : std::uint8_t {
  add,
  sub,
  mul,
  div,
  maximum,
  minimum,
  pow,
  fmod,
  leaky_relu,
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
/// Reduces the middle axis of `x`. It computes only the first `columns` positions of the inner
/// axis, so that threads can divide that axis between them.
using ReduceKernel = void (*)(const void* x, void* y, Around shape, Index columns);

/// Where the rows, or the columns, of a matrix start: `table[i]`, or else `i * stride`.
struct Offsets {
  const Index* table = nullptr;
  Index stride = 0;
  Index run = 1;  ///< The table consists of runs of this many consecutive offsets.
};

/// The matrix product `c = a * b`, where `a(i, k)` is at `a + a_rows[i] + a_depth[k]`. With these
/// offsets, `a` can be a transposed matrix, or the patches of an image, without being copied.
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
  /// Whether `b` was written by `Arithmetic::pack`. Its strides are then ignored.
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
  Index padding = 0;  ///< The zeros before the first element.

  /// How many padded input positions that many consecutive windows cover.
  constexpr Index reach(Index outputs) const {
    return ((outputs - 1) * stride) + ((size - 1) * dilation) + 1;
  }
  /// Whether no window reads padding.
  constexpr bool stays_inside() const { return padding == 0 && reach(output) <= input; }

  /// The input positions that the window at output position `place` covers, without dilation.
  /// Positions more than `margin` outside the image are left out.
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

  /// What the sum of the window at output pixel `(y, x)` is divided by, for an average.
  constexpr Index divisor(Index y, Index x) const {
    return height.covered(y, count_padding ? height.padding : 0).size() *
           width.covered(x, count_padding ? width.padding : 0).size();
  }
};

/// How the pixels of one Winograd tile compare in magnitude. The transforms mix a tile's pixels, so
/// every output of the tile has a rounding error in proportion to its largest pixel, even an output
/// whose window does not hold that pixel. These statistics find the tiles for which that error
/// would be too large.
struct TileStats {
  /// How many times larger the tile's largest pixel may be than the largest in any one window.
  static constexpr float widest_ratio = 64;

  float largest = 0;               ///< The largest magnitude in the tile.
  std::uint16_t zero_windows = 0;  ///< A bit for each window that has only zeros, row by row.
  /// Whether the tile must be computed by direct convolution: a pixel exceeds `widest_ratio`, could
  /// overflow, or is not finite.
  bool is_uneven = false;
};

/// Some tiles of a batch of channels-last images, for Winograd's 3x3 convolution. A tile is a
/// square of `side` by `side` output pixels. Its transform has `(side + 2)^2` values for each
/// channel, which are stored as one row in each of that many matrices. The matrices are called
/// planes.
struct TileBlock {
  Index side = 2;  ///< 2 or 4.
  Slide height;
  Slide width;
  Range tiles;         ///< Numbered through all images, row by row.
  Index pixel_stride;  ///< From one pixel of an image to the next.
  Index channels;      ///< How many of each pixel's channels to transform.
  Index row_stride;    ///< From one row of a plane to the next: a whole number of vectors.
  Index plane_stride;
  /// Null, or one entry for each tile. `transform_input` and `transform_output_gradient` write the
  /// entries. `transform_output` reads them, skips the uneven tiles, and gives exactly 0 for a
  /// window that has only zeros.
  TileStats* stats = nullptr;
};

/// Part of a 3x3 filter, which is seen as nine matrices of channels by filters. The block is the
/// same `rows` of each matrix, and of each plane of the transformed filter.
struct FilterBlock {
  Index side = 2;
  Index depth;  ///< The number of rows in a whole matrix.
  Range rows;
  Index columns;
  Index filter_stride;    ///< From one row of the filter to the next.
  bool mirrored = false;  ///< Takes the nine matrices in reverse order.
};

/// The transforms of Winograd's convolution, and their transposes, which give a filter's gradient.
struct WinogradKernels {
  void (*transform_input)(const TileBlock&, const void* images, void* planes) = nullptr;
  /// Writes each plane packed, as by `Arithmetic::pack`. For a side of 4, the planes are followed
  /// by the original filter, packed as one matrix, which uneven tiles need.
  void (*transform_filter)(const FilterBlock&, const void* filter, void* planes) = nullptr;
  void (*transform_output)(const TileBlock&, const void* planes, void* images,
                           const Epilogue&) = nullptr;
  void (*transform_output_gradient)(const TileBlock&, const void* images, void* planes) = nullptr;
  /// Reads planes that are not packed, and that have `Strips::padded` elements in a row.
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
  double weight_scale = 1;  ///< Multiplies the old weights, for decoupled weight decay.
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

struct WeightProduct;

/// The kernels of one element type. A kernel that the type does not support is null.
struct Arithmetic {
  UnaryKernel (*unary)(Unary) = nullptr;
  BinaryKernel (*binary)(Binary) = nullptr;
  ReduceKernel (*reduce)(Reducer) = nullptr;
  /// The casts that are worth this instruction set: from u8, which is the usual type of images, and
  /// between f32 and f16 or bf16. It gives null for others.
  UnaryKernel (*cast)(DType from, DType to) = nullptr;
  void (*multiply)(const Product&) = nullptr;
  /// Copies a product's `b` in the order that `multiply` reads it. `Strips` gives the size.
  void (*pack)(const Product&, void* packed) = nullptr;
  /// A product for depthwise convolution, in which each column has its own `a`: the `a` of column
  /// `j` starts at `a + j`. Both offsets of `a` must be tables.
  void (*multiply_depthwise)(const Product&) = nullptr;
  void (*multiply_weights)(const WeightProduct&) = nullptr;  ///< Only for f32.
  WinogradKernels winograd{};  ///< Only for f32, with fused multiply-adds.
  void (*softmax)(const void* x, void* y, Index rows, Index length, bool logarithm) = nullptr;
  AttentionKernels attention{};
  void (*normalize)(const Normalization&, Range rows, void* y) = nullptr;
  void (*normalize_gradient)(const Normalization&, Range rows,
                             const NormalizationGradients&) = nullptr;
  /// The rotary embedding of one vector of even `length`. With `a` and `b` for the halves of `x`,
  /// it is `x * cos + concat(-b, a) * sin`.
  void (*rotate)(const void* x, const void* cos, const void* sin, void* y, Index length) = nullptr;
  void (*max_pool)(const Pooling&, const void* x, void* y) = nullptr;
  /// Writes the position of each maximum in its window, as an integer of the same size as an
  /// element. The first of equal maxima is chosen, and NaN counts as greater than any number.
  void (*max_pool_choices)(const Pooling&, const void* x, void* choices) = nullptr;
  /// `gate` is null, or is laid out like `dy`. An element of `dy` counts as 0 where its gate is not
  /// positive.
  void (*max_pool_gradient)(const Pooling&, const void* choices, const void* dy, const void* gate,
                            void* dx) = nullptr;
  void (*average_pool)(const Pooling&, const void* x, void* y) = nullptr;
  void (*average_pool_gradient)(const Pooling&, const void* dy, void* dx) = nullptr;
  void (*recur)(const Recurrence&, const ForwardSequences&) = nullptr;
  void (*recur_gradient)(const Recurrence&, const BackwardSequences&) = nullptr;
  void (*apply_optimizer)(const OptimizerStep&, const OptimizerState&, const void* gradient,
                          Range) = nullptr;
};

}  // namespace troupe::kernels
