#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "kernels/cpu/real/simd.hpp"

// Finds the tiles whose pixels differ too much in size for Winograd's method. f32 only.
namespace troupe::kernels::real {

/// Tracks the largest magnitude in some vectors. It compares their bits as integers, so NaN counts
/// as larger than infinity.
class Magnitude {
 public:
  void add(Vec x) {
    const Mask bits = reinterpret_cast<Mask>(x) & 0x7fff'ffff;
    top_ = bits > top_ ? bits : top_;
  }

  std::int32_t bits() const {
    std::int32_t top = 0;
    for (Index i = 0; i < lanes; ++i) top = top_[i] > top ? top_[i] : top;
    return top;
  }

 private:
  Mask top_{};
};

/// The statistics of a square of `Size` by `Size` pixels, whose largest magnitude is
/// `largest_bits`. A window is `Size / 2` pixels wide, and only the first `rows` by `columns`
/// windows are considered. `pixel(i, j)` must give the `Magnitude::bits` of all of a pixel's
/// channels.
template <int Size, class Pixel>
TileStats measure_square(std::int32_t largest_bits, Index rows, Index columns, Pixel pixel) {
  constexpr Index window = Size / 2;
  constexpr float safe_from_overflow = 0x1p60F;
  TileStats stats{.largest = std::bit_cast<float>(largest_bits)};
  stats.is_uneven = !(stats.largest < safe_from_overflow);
  if (stats.is_uneven) return stats;
  const auto least = std::bit_cast<std::int32_t>(stats.largest / TileStats::widest_ratio);

  // Every window holds one of these four pixels. If all four are large enough, as they nearly
  // always are, the tile is even.
  const Index top = std::min(rows, window) - 1;
  const Index left = std::min(columns, window) - 1;
  if (std::min({pixel(top, left), pixel(top, columns - 1), pixel(rows - 1, left),
                pixel(rows - 1, columns - 1)}) >= least) {
    return stats;
  }

  std::array<std::array<std::int32_t, window + 1>, Size> along_rows{};
  for (Index i = 0; i < Size; ++i) {
    std::array<std::int32_t, Size> row{};
    for (Index j = 0; j < Size; ++j) row[j] = pixel(i, j);
    for (Index j = 0; j <= window; ++j) {
      for (Index k = 0; k < window; ++k) along_rows[i][j] = std::max(along_rows[i][j], row[j + k]);
    }
  }
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) {
      std::int32_t own = 0;
      for (Index k = 0; k < window; ++k) own = std::max(own, along_rows[i + k][j]);
      stats.zero_windows |= (own == 0 ? 1U : 0U) << ((i * (window + 1)) + j);
      stats.is_uneven |= own != 0 && own < least;
    }
  }
  return stats;
}

}  // namespace troupe::kernels::real
