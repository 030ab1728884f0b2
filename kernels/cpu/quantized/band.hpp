#pragma once

#include "kernels/cpu/quantized/tiles.hpp"

namespace troupe::kernels::quantized {

/// The pixels that some rows of a convolution's output read, with their padding, in the type that a
/// `Method` takes. They are copied to scratch memory unless they can be read where they lie.
struct Band {
  Band(const IntegerProduct& product, Method method, void* scratch);

  static Index scratch_bytes(const IntegerShape& shape, Index rows);

  const std::byte* data;
  Index element_bytes;
  Index pixel_bytes;
  Index row_bytes;
  std::int32_t zero = 0;  ///< The zero point of the elements at `data`.
};

/// A rectangle of output pixels, and the part of the window that is not padding for all of them.
struct Region {
  Range ys;
  Range xs;
  Range tap_ys;
  Range tap_xs;

  Index pixels() const { return ys.size() * xs.size(); }
};

/// Divides `rows` of the output into its middle and four borders, any of which may be empty. If
/// `skips_padding` is false, the middle is everything, and has the whole window.
///
/// A sixth of the products of a 3x3 window on a 7x7 image are with padding, so skipping them pays.
std::array<Region, 5> regions_of(const IntegerShape& shape, Range rows, bool skips_padding);

}  // namespace troupe::kernels::quantized
