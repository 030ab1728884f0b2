#pragma once

#include <initializer_list>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe {

/// One axis or several. Here and in every op, a negative axis counts from the end.
struct Axes {
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::vector<int> list;
};

struct ReduceOptions {
  bool keep_dims = false;  ///< Leaves each reduced axis in place, with length 1.
};

struct VarianceOptions {
  bool keep_dims = false;
  std::int64_t correction = 0;  ///< Taken from the count before dividing. 1 is Bessel's.
};

// Without axes, these reduce everything to a scalar.
Value sum(const Arg& x);
Value mean(const Arg& x);
Value max(const Arg& x);
Value min(const Arg& x);
Value sum(const Arg& x, const Axes& axes, ReduceOptions options = {});
Value mean(const Arg& x, const Axes& axes, ReduceOptions options = {});
/// NaN wins. Equal extremes share the gradient. An empty axis is an error.
Value max(const Arg& x, const Axes& axes, ReduceOptions options = {});
Value min(const Arg& x, const Axes& axes, ReduceOptions options = {});
Value logsumexp(const Arg& x, const Axes& axes, ReduceOptions options = {});
Value variance(const Arg& x, const Axes& axes, VarianceOptions options = {});

/// The i64 position of the first maximum, or of the first NaN.
Value argmax(const Arg& x, int axis, ReduceOptions options = {});
Value cumsum(const Arg& x, int axis);
Value softmax(const Arg& x, int axis = -1);
Value log_softmax(const Arg& x, int axis = -1);

}  // namespace troupe
