#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "kernels/core/index.hpp"

namespace troupe::kernels {

inline constexpr std::size_t max_walk_rank = 8;
using Strides = std::array<Index, max_walk_rank>;

/// Iterates over a shape in row-major order, and tracks the offset of the current element in each
/// of `N` strided arrays. It works in runs, which are stretches along the innermost axis. To make
/// runs as long as possible, two adjacent axes are merged when they are contiguous in every array.
template <std::size_t N>
class Walk {
 public:
  using Position = std::array<Index, N>;

  Walk(std::span<const Index> dims, const std::array<Strides, N>& strides) {
    for (std::size_t axis = dims.size(); axis-- > 0;) {
      if (dims[axis] == 1) continue;
      Axis next{.length = dims[axis]};
      for (std::size_t i = 0; i < N; ++i) next.step[i] = strides[i][axis];
      if (rank_ > 0 && continues(axes_[rank_ - 1], next)) {
        axes_[rank_ - 1].length *= next.length;
      } else {
        axes_[rank_++] = next;
      }
    }
  }

  /// How far array `i` moves from one element of a run to the next.
  Index step(std::size_t i) const { return axes_[0].step[i]; }

  /// The offset in each array of element number `element`.
  constexpr Position at(Index element) const {
    Position position{};
    std::size_t axis = 0;
    for (; axis + 1 < rank_; ++axis) {
      move(position, axis, element % axes_[axis].length);
      element /= axes_[axis].length;
    }
    move(position, axis, element);
    return position;
  }

  Index run_length() const { return axes_[0].length; }
  /// The walk over the first element of each run.
  Walk run_starts() const {
    Walk outer = *this;
    std::shift_left(outer.axes_.begin(), outer.axes_.end(), 1);
    outer.axes_.back() = {};
    outer.rank_ -= rank_ > 0 ? 1 : 0;
    return outer;
  }

  /// Calls `visit(position, count)` for each run among the elements numbered `range`.
  template <class Visit>
  void for_each_run(Range range, Visit visit) const {
    if (range.size() <= 0) return;
    Strides place{};
    Position position{};
    Index rest = range.begin;
    for (std::size_t axis = 0; rest > 0; ++axis) {
      place[axis] = rest % axes_[axis].length;
      rest /= axes_[axis].length;
      move(position, axis, place[axis]);
    }
    for (Index left = range.size();;) {
      const Index count = std::min(left, axes_[0].length - place[0]);
      visit(position, count);
      left -= count;
      if (left == 0) return;
      move(position, 0, -place[0]);
      place[0] = 0;
      std::size_t axis = 1;
      for (; place[axis] + 1 == axes_[axis].length; ++axis) {
        move(position, axis, -place[axis]);
        place[axis] = 0;
      }
      ++place[axis];
      move(position, axis, 1);
    }
  }

 private:
  struct Axis {
    Index length = 1;
    Position step{};
  };

  static bool continues(const Axis& inner, const Axis& outer) {
    for (std::size_t i = 0; i < N; ++i) {
      if (outer.step[i] != inner.step[i] * inner.length) return false;
    }
    return true;
  }

  constexpr void move(Position& position, std::size_t axis, Index count) const {
    for (std::size_t i = 0; i < N; ++i) position[i] += axes_[axis].step[i] * count;
  }

  std::array<Axis, max_walk_rank> axes_{};  // Innermost first.
  std::size_t rank_ = 0;
};

}  // namespace troupe::kernels
