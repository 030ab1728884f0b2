#include "kernels/cpu/integer.hpp"

#include <algorithm>
#include <limits>

#include "kernels/core/bad_operand.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::kernels {
namespace {

template <class T>
struct Integer {
  static T sub(T a, T b) { return wrapping_sub(a, b); }
  static T mul(T a, T b) { return wrapping_mul(a, b); }
  static T maximum(T a, T b) { return std::max(a, b); }
  static T minimum(T a, T b) { return std::min(a, b); }
  static T neg(T x) { return sub(0, x); }
  static T abs(T x) { return x > 0 ? x : (std::signed_integral<T> ? neg(x) : x); }
  static T sign(T x) { return x == 0 ? x : static_cast<T>(x > 0 ? 1 : -1); }
  static T square(T x) { return mul(x, x); }
  static T relu(T x) { return maximum(x, 0); }

  static T div(T a, T b) {
    if (b == 0) refuse_divisor();
    return wrapping_div(a, b);
  }

  static T pow(T base, T exponent) {
    if (is_pole(base, exponent)) refuse_divisor();
    return wrapping_pow(base, exponent);
  }

  template <auto Function>
  static void map(const void* x, void* y, Index count) {
    std::transform(static_cast<const T*>(x), static_cast<const T*>(x) + count, static_cast<T*>(y),
                   Function);
  }

  template <auto Function>
  static void zip(Run a, Run b, void* y, Index count) {
    for (Index i = 0; i < count; ++i) {
      static_cast<T*>(y)[i] = Function(static_cast<const T*>(a.data)[a.repeats ? 0 : i],
                                       static_cast<const T*>(b.data)[b.repeats ? 0 : i]);
    }
  }

  template <auto Function, T Identity>
  static void reduce_axis(const void* x, void* y, Around shape, Index columns) {
    for (Index outer = 0; outer < shape.outer; ++outer) {
      T* out = static_cast<T*>(y) + (outer * shape.inner);
      std::fill_n(out, columns, Identity);
      for (Index i = 0; i < shape.length; ++i) {
        const T* row = static_cast<const T*>(x) + (((outer * shape.length) + i) * shape.inner);
        std::transform(out, out + columns, row, out, Function);
      }
    }
  }

  static UnaryKernel unary(Unary kind) {
    switch (kind) {
      case Unary::neg: return map<neg>;
      case Unary::abs: return map<abs>;
      case Unary::sign: return map<sign>;
      case Unary::square: return map<square>;
      case Unary::relu: return map<relu>;
      default: return nullptr;
    }
  }

  static BinaryKernel binary(Binary kind) {
    switch (kind) {
      case Binary::add: return zip<wrapping_add<T>>;
      case Binary::sub: return zip<sub>;
      case Binary::mul: return zip<mul>;
      case Binary::div: return zip<div>;
      case Binary::pow: return zip<pow>;
      case Binary::maximum: return zip<maximum>;
      case Binary::minimum: return zip<minimum>;
      default: return nullptr;
    }
  }

  static ReduceKernel reduce(Reducer kind) {
    if (kind == Reducer::max) return reduce_axis<maximum, std::numeric_limits<T>::lowest()>;
    if (kind == Reducer::min) return reduce_axis<minimum, std::numeric_limits<T>::max()>;
    return reduce_axis<wrapping_add<T>, 0>;
  }

  static void multiply(const Product& product) {
    const auto at = [](Offsets offsets, Index i) {
      return offsets.table != nullptr ? offsets.table[i] : i * offsets.stride;
    };
    for (Index i = 0; i < product.rows; ++i) {
      T* c = static_cast<T*>(product.c) + (i * product.c_row_stride);
      if (!product.accumulate) std::fill_n(c, product.columns, 0);
      for (Index k = 0; k < product.depth; ++k) {
        const T a =
            static_cast<const T*>(product.a)[at(product.a_rows, i) + at(product.a_depth, k)];
        const T* b = static_cast<const T*>(product.b) + (k * product.b_depth_stride);
        for (Index j = 0; j < product.columns; ++j) {
          c[j] = wrapping_add(c[j], mul(a, b[j * product.b_column_stride]));
        }
      }
    }
  }

  static constexpr Index pooled_together = 32 / sizeof(T);

  static void max_pool(const Pooling& pooling, const void* x, void* y) {
    const Index channels = pooling.channels;
    T* out = static_cast<T*>(y);
    for (Index row = 0; row < pooling.height.output; ++row) {
      const Range ys = pooling.height.covered(row);
      for (Index column = 0; column < pooling.width.output; ++column, out += channels) {
        const Range xs = pooling.width.covered(column);
        const auto pool = [&](Index first, Index count) {
          // An array of its own, which nothing else can point to, stays in registers.
          std::array<T, pooled_together> best;
          best.fill(std::numeric_limits<T>::lowest());
          for (Index i = ys.begin; i < ys.end; ++i) {
            for (Index j = xs.begin; j < xs.end; ++j) {
              const T* pixel =
                  static_cast<const T*>(x) + (((i * pooling.width.input) + j) * channels);
              for (Index c = 0; c < count; ++c) best[c] = maximum(best[c], pixel[first + c]);
            }
          }
          std::copy_n(best.begin(), count, out + first);
        };
        Index first = 0;
        for (; first + pooled_together <= channels; first += pooled_together)
          pool(first, pooled_together);
        if (first < channels) pool(first, channels - first);
      }
    }
  }

  static constexpr Arithmetic table{.unary = unary,
                                    .binary = binary,
                                    .reduce = reduce,
                                    .multiply = multiply,
                                    .max_pool = max_pool};
};

using Byte = Integer<std::uint8_t>;

constexpr Arithmetic empty_table{.unary = [](Unary) -> UnaryKernel { return nullptr; },
                                 .binary = [](Binary) -> BinaryKernel { return nullptr; },
                                 .reduce = [](Reducer) -> ReduceKernel { return nullptr; }};

constexpr Arithmetic boolean_table{
    .unary = empty_table.unary,
    .binary =
        [](Binary kind) {
          return kind == Binary::maximum || kind == Binary::minimum ? Byte::binary(kind) : nullptr;
        },
    .reduce = [](Reducer kind) -> ReduceKernel {
      if (kind == Reducer::min) return Byte::reduce_axis<Byte::minimum, 1>;
      return kind == Reducer::max ? Byte::reduce(kind) : nullptr;
    }};

}  // namespace

const Arithmetic& integer_arithmetic(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) -> const Arithmetic& {
    if constexpr (std::same_as<T, bool>) {
      return boolean_table;
    } else if constexpr (std::integral<T>) {
      return Integer<T>::table;
    } else {
      return empty_table;
    }
  });
}

}  // namespace troupe::kernels
