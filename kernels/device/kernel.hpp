#pragma once

#include <array>
#include <optional>
#include <variant>

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"
#include "kernels/core/lookup.hpp"
#include "kernels/core/random.hpp"
#include "kernels/core/walk.hpp"

// What a device can be told to compute. Each kind of work is a number of independent elements, and
// `elements.hpp` has the code for one. Nothing is atomic, so the bits never depend on timing.
//
// A comment lists the inputs in order. An element is one of the result, unless it says otherwise.
namespace troupe::kernels::device {

/// Of nothing.
struct Fill {
  std::int64_t bits = 0;  ///< It starts with the bytes of the element.
};

/// Of the source. An element is one of the walk, which is over the source and the result.
struct Copy {
  Walk<2> walk;
  Index from = 0;  ///< Where the walk starts in the source,
  Index to = 0;    ///< and in the result.
};

/// Of `x`, whose type is the kernel's.
struct Convert {
  DType to = f32;
};

/// Of `x`.
struct Map {
  Unary function = Unary::neg;
};

/// Of `a` and `b`. It refuses an integer divisor of 0.
struct Zip {
  Binary function = Binary::add;
  Walk<2> walk;
};

/// Of `a` and `b`, whose type is the kernel's.
struct Compare {
  Comparison relation = Comparison::less;
  Walk<2> walk;
};

/// Of the condition, `a` and `b`.
struct Select {
  Walk<3> walk;
};

/// An `Epilogue`, in place on the result. Input `i` is the operand of stage `i`.
struct ApplyEpilogue {
  std::array<Epilogue::Kind, Epilogue::most_post_ops> post_ops{};
  int count = 0;
  Index columns = 1;
  std::optional<Unary> map;
};

/// Of `x`. It gives `[outer, parts, inner]`, in which part `p` reduces positions `p`, `p + parts`
/// and so on, so that neighbouring threads read neighbouring memory.
struct Reduce {
  Reducer reducer = Reducer::sum;
  Around shape;
  Index parts = 1;
  /// Reduces `exp(x - shift)`, with a second input that has a shift for each of `outer`.
  bool exponentiates = false;
};

/// Of rows of `x` and then, if they are longer than `short_row`, of each one's maximum and of its
/// sum of `exp(x - maximum)`.
struct Softmax {
  static constexpr Index short_row = 32;

  Index length = 1;
  bool logarithm = false;
};

/// Of `x`, whose type is the kernel's. The first maximum wins, and NaN beats any number.
struct Argmax {
  Around shape;
};

/// Of `x` and, if it `decays`, of what multiplies the sum so far at each place. An element is one
/// of `[outer, inner]`.
struct RunningSum {
  Around shape;
  bool reverse = false;
  bool decays = false;
};

/// Of the source and the indices, of which it refuses those that the lookup does not take.
struct Gather {
  Lookup lookup;
};

/// The reverse, in place on the result: of what was picked, and the indices. An element is one of
/// `[outer, inner]`, and takes its updates in order.
struct Scatter {
  Lookup lookup;
  std::optional<Binary> merge;  ///< Without one, the last update wins.
};

/// Of the draw, an i64. An element is a pair of the result's.
struct Random {
  Distribution distribution = Distribution::uniform;
  std::uint64_t seed = 0;
  Index size = 0;
};

/// One optimizer step. It has neither inputs nor a result, but addresses of its own. An element is
/// one of the parameters, laid end to end.
struct ApplyOptimizer {
  static constexpr int most_parameters = 16;
  struct Parameter {
    OptimizerState state;
    const void* gradient = nullptr;
    Index end = 0;  ///< Of its elements, among all.
  };

  OptimizerStep step;
  std::array<Parameter, most_parameters> parameters{};
};

// A back end may hand the rest to a library.

/// Of `a` and `b`. It gives `[batch, rows, columns]`. All matrices are dense and row-major.
struct Multiply {
  Index batch = 1;
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  bool transpose_a = false;  ///< `a` is stored as `[depth, rows]`.
  bool transpose_b = false;  ///< `b` is stored as `[columns, depth]`.
  Index a_stride = 0;        ///< From one matrix of the batch to the next. 0 repeats the first.
  Index b_stride = 0;
};

/// A cross-correlation of `x`, `[images, height.input, width.input, channels]`, with `w`,
/// `[filters, height.size, width.size, channels / groups]`, that gives `y`,
/// `[images, height.output, width.output, filters]`. Padding is the same on both sides.
struct Convolve {
  enum class Pass : std::uint8_t {
    forward,          ///< Of `x` and `w`.
    input_gradient,   ///< Of the gradient of `y`, and `w`.
    filter_gradient,  ///< Of `x`, and the gradient of `y`.
  };

  Pass pass = Pass::forward;
  Index images = 0;
  Slide height;
  Slide width;
  Index channels = 0;
  Index filters = 0;
  Index groups = 1;
};

/// Of channels-last images `x`. Its gradient is of the result's gradient and then, for a maximum,
/// of the result and `x`. The first of equal maxima gets the gradient.
struct Pool {
  Pooling shape;
  Index images = 0;
  bool is_average = false;
  bool is_gradient = false;
};

using Work = std::variant<Fill, Copy, Convert, Map, Zip, Compare, Select, ApplyEpilogue, Reduce,
                          Softmax, Argmax, RunningSum, Gather, Scatter, Random, ApplyOptimizer,
                          Multiply, Convolve, Pool>;

struct Kernel {
  DType dtype = f32;
  Index elements = 0;  ///< At least 1.
  Work work;
};

/// Some of a device's memory.
struct Span {
  void* data = nullptr;
  Index bytes = 0;
};

/// Where kernels note an operand that they refuse, since they cannot throw. They then go on with
/// another value, so that no access is ever out of bounds. The earliest kernel's note stays.
struct Refusal {
  Index tag = 0;  ///< Of the launch. 0 means that there is none.
  Index value = 0;
};

/// The memory of one launch. The result overlaps no input.
struct Arguments {
  std::array<Span, Epilogue::most_post_ops> in{};
  Span out;
  Refusal* refusal = nullptr;  ///< For a kernel that `may_refuse`.
  Index tag = 0;
};

inline bool is_for_libraries(const Kernel& kernel) {
  return std::holds_alternative<Multiply>(kernel.work) ||
         std::holds_alternative<Convolve>(kernel.work) || std::holds_alternative<Pool>(kernel.work);
}

inline bool may_refuse(const Kernel& kernel) {
  const auto* zip = std::get_if<Zip>(&kernel.work);
  return std::holds_alternative<Gather>(kernel.work) ||
         std::holds_alternative<Scatter>(kernel.work) ||
         (zip != nullptr && !is_floating(kernel.dtype) &&
          (zip->function == Binary::div || zip->function == Binary::pow));
}

}  // namespace troupe::kernels::device
