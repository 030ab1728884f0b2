#pragma once

#include "kernels/core/index.hpp"

namespace troupe::kernels {

/// Divides the columns of a matrix product into strips, which are the units in which threads share
/// the columns. On every instruction set, a strip is a whole number of panels (see
/// cpu/real/panels.hpp). So a packed operand can be divided between any two strips: the strip at
/// column `j` starts `j * depth` elements in.
struct Strips {
  static constexpr Index width = 64;
  /// The elements in the widest vector. A last strip of at most this many columns would be slow on
  /// its own, so it is joined to the strip before it.
  static constexpr Index grain = 16;

  constexpr Index count() const { return std::max<Index>(1, ceil_div(columns - grain, width)); }
  /// The columns of a range of strips.
  constexpr Range span(Range strips) const {
    return {strips.begin * width, strips.end == count() ? columns : strips.end * width};
  }
  /// The columns of one of `parts` nearly equal groups of strips. The larger groups are spread
  /// among the smaller, so threads that each take consecutive groups get equal shares too.
  constexpr Range part(Index parts, Index index) const {
    if (parts == 1) return {0, columns};  // The divisions below would slow a tiny kernel down.
    return span({count() * index / parts, count() * (index + 1) / parts});
  }
  /// The columns rounded up to whole vectors. A packed operand has this many elements for each step
  /// of depth.
  constexpr Index padded() const { return round_up(columns, grain); }

  Index columns = 0;
};

}  // namespace troupe::kernels
