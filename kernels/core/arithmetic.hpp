#pragma once

#include <cstdint>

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

/// `relu_gate(a, b)` is `b > 0 ? a : 0`, and `tanh_gate(a, b)` is `a * (1 - b * b)`. They, `pow`
/// and `fmod` need floating point.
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

enum class Reducer : std::uint8_t { sum, max, min };

/// A run of consecutive elements, or one element repeated.
struct Run {
  const void* data = nullptr;
  bool repeats = false;
};

using UnaryKernel = void (*)(const void* x, void* y, Index count);
using BinaryKernel = void (*)(Run a, Run b, void* y, Index count);
/// Reduces the middle axis of `x`, for the first `columns` of each `shape.inner`.
using ReduceKernel = void (*)(const void* x, void* y, Around shape, Index columns);

/// Where the rows, or the columns, of a matrix start: `table[i]`, or else `i * stride`.
struct Offsets {
  const Index* table = nullptr;
  Index stride = 0;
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
  // The epilogue, in this order. Floating point only.
  const void* bias = nullptr;  ///< One value per column, added.
  bool relu = false;
  const void* gate = nullptr;  ///< Laid out like `c`, which becomes 0 where this is not positive.
  /// Takes the place of that rule, with `c` and `gate` as its operands.
  BinaryKernel gate_kernel = nullptr;
  UnaryKernel map = nullptr;
};

/// How a window moves along one axis of an image.
struct Slide {
  Index input = 0;
  Index output = 0;
  Index size = 1;
  Index stride = 1;
  Index dilation = 1;
  Index padding = 0;  ///< Before the first element.
};

/// A pooling of one channels-last image.
struct Pooling {
  Slide height;
  Slide width;
  Index channels = 0;
  bool count_padding = false;  ///< Averages divide by the padded window.
  bool relu_gate = false;      ///< The gradient of a maximum is 0 unless it is positive.
};

/// One optimizer step. `kind` says which fields and moments are used.
struct Descent {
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

struct DescentState {
  Transition weights;
  Transition first;
  Transition second;
};

/// The kernels of one element type. What a type does not support is null.
struct Arithmetic {
  UnaryKernel (*unary)(Unary) = nullptr;
  BinaryKernel (*binary)(Binary) = nullptr;
  ReduceKernel (*reduce)(Reducer) = nullptr;
  void (*multiply)(const Product&) = nullptr;
  /// A product in which each column has its own `a`: that of column `j` starts at `a + j`. It takes
  /// offset tables, and a bias, a relu and a plain gate.
  void (*multiply_depthwise)(const Product&) = nullptr;
  void (*softmax)(const void* x, void* y, Index rows, Index length, bool logarithm) = nullptr;
  void (*max_pool)(const Pooling&, const void* x, void* y) = nullptr;
  void (*max_pool_gradient)(const Pooling&, const void* x, const void* y, const void* dy,
                            void* dx) = nullptr;
  void (*average_pool)(const Pooling&, const void* x, void* y) = nullptr;
  void (*average_pool_gradient)(const Pooling&, const void* dy, void* dx) = nullptr;
  void (*descend)(const Descent&, const DescentState&, const void* gradient, Range) = nullptr;
};

}  // namespace troupe::kernels
