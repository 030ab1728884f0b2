#pragma once

#include <array>
#include <optional>
#include <variant>

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"
#include "kernels/core/lookup.hpp"
#include "kernels/core/random.hpp"
#include "kernels/core/walk.hpp"

// The kinds of work that a device can be given. Each consists of a number of independent elements,
// which a GPU computes with one thread each, and elements.hpp has the code for one element. No
// kernel uses atomics, so the bits of a result never depend on timing.
//
// Each comment lists the inputs in order. An element of the work is one element of the result,
// unless the comment says otherwise.
namespace troupe::kernels::device {

/// Fills the result with one value. It has no input.
struct Fill {
  std::int64_t bits = 0;  ///< The value's bytes, padded with zeros.
};

/// A strided copy of its one input. An element is one position of `walk`, whose two arrays are the
/// input and the result.
struct Copy {
  Walk<2> walk;
  Index from = 0;  ///< The offset at which the walk starts in the input.
  Index to = 0;    ///< The offset at which it starts in the result.
};

/// Casts its one input, which has the kernel's element type, to the type `to`.
struct Convert {
  DType to = f32;
};

/// Applies a unary function to its one input.
struct Map {
  Unary function = Unary::neg;
};

/// Applies a binary function to the inputs `a` and `b`. It refuses an integer division by zero,
/// which includes a negative power of 0.
struct Zip {
  Binary function = Binary::add;
  Walk<2> walk;
};

/// Compares the inputs `a` and `b`, which have the kernel's element type.
struct Compare {
  Comparison relation = Comparison::less;
  Walk<2> walk;
};

/// Its inputs are a condition, `a` and `b`. It gives `a` where the condition holds, else `b`.
struct Select {
  Walk<3> walk;
};

/// Applies an `Epilogue` to the result, in place. Input `i` is the operand of post-op `i`.
struct ApplyEpilogue {
  std::array<Epilogue::Kind, Epilogue::most_post_ops> post_ops{};
  int count = 0;
  Index columns = 1;
  std::optional<Unary> map;
};

/// Reduces its input `x` to `[outer, parts, inner]`. Part `p` reduces positions `p`, `p + parts`
/// and so on, so that neighbouring threads read neighbouring memory.
struct Reduce {
  Reducer reducer = Reducer::sum;
  Around shape;
  Index parts = 1;
  /// Whether it reduces `exp(x - shift)`. A second input then has a shift for each of `outer`.
  bool exponentiates = false;
};

/// Softmax of the rows of its input `x`. If the rows are longer than `short_row`, it has two more
/// inputs: each row's maximum, and each row's sum of `exp(x - maximum)`.
struct Softmax {
  static constexpr Index short_row = 32;

  Index length = 1;
  bool logarithm = false;
};

/// The positions of the maxima of its one input, which has the kernel's element type. The first of
/// equal maxima is chosen, and NaN counts as greater than any number.
struct Argmax {
  Around shape;
};

/// The cumulative sum of its first input. If it `decays`, a second input has the factor by which
/// the sum so far is multiplied at each position. An element is one position of `[outer, inner]`.
struct RunningSum {
  Around shape;
  bool reverse = false;
  bool decays = false;
};

/// Its inputs are a source and indices. It refuses an index that is out of range.
struct Gather {
  Lookup lookup;
};

/// The reverse of `Gather`, in place on the result. Its inputs are the updates and the indices. An
/// element is one position of `[outer, inner]`, and applies its updates in order.
struct Scatter {
  Lookup lookup;
  std::optional<Binary> merge;  ///< If it is not set, the last update wins.
};

/// Its one input is the i64 draw. An element is a pair of consecutive numbers of the result.
struct Random {
  Distribution distribution = Distribution::uniform;
  std::uint64_t seed = 0;
  Index size = 0;
};

/// One optimizer step, on several parameters at once. It has no inputs and no result in
/// `Arguments`, and holds the addresses itself. Its elements are those of all the parameters, laid
/// end to end.
struct ApplyOptimizer {
  static constexpr int most_parameters = 16;
  struct Parameter {
    OptimizerState state;
    const void* gradient = nullptr;
    Index end = 0;  ///< Where this parameter's elements end, among those of all parameters.
  };

  OptimizerStep step;
  std::array<Parameter, most_parameters> parameters{};
};

// A back end may run the three kinds below with a library.

/// The matrix products of the inputs `a` and `b`, as `[batch, rows, columns]`. All matrices are
/// dense and row-major.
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
    forward,          ///< The inputs are `x` and `w`.
    input_gradient,   ///< The inputs are the gradient of `y`, and `w`.
    filter_gradient,  ///< The inputs are `x`, and the gradient of `y`.
  };

  Pass pass = Pass::forward;
  Index images = 0;
  Slide height;
  Slide width;
  Index channels = 0;
  Index filters = 0;
  Index groups = 1;
};

/// Pools its input `x`, which is channels-last images. If it `is_gradient`, its first input is
/// instead the gradient of the pooled result, and a max pooling also takes the pooled result and
/// `x`. The first of equal maxima gets the gradient.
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

/// Where a kernel reports an operand that it cannot take, such as an index out of range, since a
/// GPU kernel cannot throw. The kernel then goes on with a safe value, so that it never reads or
/// writes out of bounds. Only the earliest kernel's report is kept.
struct Refusal {
  Index tag = 0;  ///< The launch's `Arguments::tag`, or 0 if nothing was refused.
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
