#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe {

/// One axis or several. Here and in every op, a negative axis counts from the end. An empty list
/// reduces nothing.
struct Axes {
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}
  /// Keeps `max(x, 0.5)` from compiling, where `maximum` was meant.
  template <std::floating_point T>
  Axes(T) = delete;

  std::vector<int> list;
};

struct ReduceOptions {
  bool keep_dims = false;  ///< Leaves each reduced axis in place, with length 1.
};

struct VarianceOptions {
  bool keep_dims = false;
  /// Subtracted from the count before dividing. 1 is Bessel's correction.
  std::int64_t correction = 0;
};

/// The sum of all elements, as a scalar.
Value sum(const Arg& x);
/// The mean of all elements, as a scalar. It needs floating point.
Value mean(const Arg& x);
/// The greatest of all elements, as a scalar.
Value max(const Arg& x);
/// The least of all elements, as a scalar.
Value min(const Arg& x);

Value sum(const Arg& x, const Axes& axes, ReduceOptions options = {});
/// It needs floating point.
Value mean(const Arg& x, const Axes& axes, ReduceOptions options = {});
/// The result is NaN if any element is. Equal maxima share the gradient, and an empty axis
/// is an error. The second argument is an axis: for the greater of two values, use `maximum`.
Value max(const Arg& x, const Axes& axes, ReduceOptions options = {});
/// As `max`. For the lesser of two values, use `minimum`.
Value min(const Arg& x, const Axes& axes, ReduceOptions options = {});
/// `log(sum(exp(x)))`, without overflow. It needs floating point.
Value logsumexp(const Arg& x, const Axes& axes, ReduceOptions options = {});
/// It needs floating point.
Value variance(const Arg& x, const Axes& axes, VarianceOptions options = {});

/// The i64 position of the first maximum, or of the first NaN.
Value argmax(const Arg& x, int axis, ReduceOptions options = {});
/// The running total along `axis`, each element's own value included.
Value cumsum(const Arg& x, int axis);
Value softmax(const Arg& x, int axis = -1);
/// `log(softmax(x))`, without underflow.
Value log_softmax(const Arg& x, int axis = -1);

}  // namespace troupe
