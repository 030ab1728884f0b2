#pragma once

#include "kernels/core/index.hpp"

namespace troupe::kernels {

/// The columns of a product, in strips that no instruction set's panels cross. A packed operand can
/// be cut between any two: the one at column `j` starts `j * depth` elements in.
struct Strips {
  static constexpr Index width = 64;
  /// The widest vector. A last strip of no more would be slow alone, so it joins the one before.
  static constexpr Index grain = 16;

  constexpr Index count() const { return std::max<Index>(1, ceil_div(columns - grain, width)); }
  /// The columns of a range of strips.
  constexpr Range span(Range strips) const {
    return {strips.begin * width, strips.end == count() ? columns : strips.end * width};
  }
  constexpr Range part(Index parts, Index index) const {
    return span(share(count(), parts, index));
  }
  /// A packed operand has this many elements for each step of depth.
  constexpr Index padded() const { return round_up(columns, grain); }

  Index columns = 0;
};

}  // namespace troupe::kernels
