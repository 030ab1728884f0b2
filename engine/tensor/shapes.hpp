#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include <troupe/shape.hpp>

#include "kernels/core/walk.hpp"

// Shape arithmetic. Dimensions may be open unless a function says otherwise.
namespace troupe::detail {

using kernels::Index;
using Dims = std::vector<Index>;

/// A short list with an entry for each axis of a shape. Unlike `Dims`, it is not on the heap, so it
/// is what an op's `infer` and `prepare` use. It converts to a span, and so to a `Shape`.
class Lengths {
 public:
  Lengths() = default;
  explicit Lengths(std::span<const Index> lengths) { append(lengths); }
  explicit Lengths(const Shape& shape) : Lengths(shape.dims()) {}

  /// Throws, as `Shape` would, if the list becomes too long for a shape.
  void insert(int at, Index length);
  void erase(int at) {
    std::shift_left(begin() + at, end(), 1);
    --size_;
  }
  void push_back(Index length) { insert(size_, length); }
  void append(std::span<const Index> lengths) {
    for (const Index length : lengths) push_back(length);
  }

  Index& operator[](int at) { return lengths_[at]; }
  Index* begin() { return lengths_.data(); }
  const Index* begin() const { return lengths_.data(); }
  const Index* end() const { return begin() + size_; }
  Index* end() { return begin() + size_; }

 private:
  std::array<Index, Shape::max_rank> lengths_{};
  int size_ = 0;
};

inline Dims dims_of(const Shape& shape) { return {shape.dims().begin(), shape.dims().end()}; }

/// `axis` in `[0, rank)`, with negative ones counted from the end. Throws if it is outside.
int resolve_axis(int axis, int rank);

inline bool dims_agree(Index a, Index b) { return a == b || a == any_dim || b == any_dim; }

/// Axes `[begin, end)` of `shape`.
Shape sub_shape(const Shape& shape, int begin, int end);
Shape with_dim(const Shape& shape, int axis, Index length);
/// `shape` with a new first axis of length `rows`.
Shape with_rows(Index rows, const Shape& shape);

/// NumPy's rule. Throws if the shapes cannot broadcast.
Shape broadcast(const Shape& a, const Shape& b);

// The functions below need shapes with no open dimension.

/// `shape` as three lengths: the products of the axes before `begin`, in `[begin, end)`, and from
/// `end` on.
kernels::Around around(const Shape& shape, int begin, int end);
/// The row-major strides with which `shape` is read when it is broadcast to `rank` axes. An axis
/// along which it repeats has a stride of 0.
kernels::Strides broadcast_strides(const Shape& shape, int rank);
inline kernels::Strides strides(const Shape& shape) {
  return broadcast_strides(shape, shape.rank());
}

}  // namespace troupe::detail
