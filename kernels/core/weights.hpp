#pragma once

#include <cstdint>

#include "kernels/core/epilogue.hpp"
#include "kernels/core/index.hpp"

// The layouts in which products read weights of a narrow type. They are the same on every
// instruction set. A matrix is divided into panels of 16 columns, each of which is contiguous. A
// panel consists of lines of 64 bytes, and a line holds a few steps of depth for all 16 columns.
namespace troupe::kernels {

inline constexpr Index panel_columns = 16;
inline constexpr Index weight_line_bytes = 64;

/// How many products of u8 with the weights of a line and of the next line are sure to fit in 16
/// bits together. x86 without VNNI adds products in 16 bits, and saturates if they do not fit.
enum class Headroom : std::uint8_t {
  none,
  two,   ///< The first two of a column's four in a line, and the last two.
  four,  ///< Such a pair and the same pair of the next line.
};

/// The layout of 8-bit weights that are multiplied with 8-bit activations. A panel is a `Header`
/// and then lines, in which each column has four consecutive steps of depth as i8.
///
/// The depth is divided into segments, such as the rows of a convolution's window, whose
/// activations are contiguous. Each segment is padded with zeros to whole lines.
struct IntegerPanels {
  static constexpr Index per_line = 4;

  struct alignas(weight_line_bytes) Header {
    std::array<std::int32_t, panel_columns> zeros;  ///< The zero point of each column.
    std::array<std::int32_t, panel_columns> sums;   ///< Of each column, less its zero point.
    bool has_zeros;                                 ///< Whether any zero point is not 0.
    bool has_headroom;  ///< Whether few of its lines have `Headroom::none`.
  };

  Index segments = 1;
  Index run = 0;  ///< The steps of depth in one segment.
  Index columns = 0;

  constexpr Index segment_lines() const { return ceil_div(run, per_line); }
  constexpr Index panels() const { return ceil_div(columns, panel_columns); }
  constexpr Index lines() const { return segments * segment_lines(); }
  /// Where a panel has the `Headroom` of each of its lines.
  constexpr Index headroom_offset() const {
    return Index{sizeof(Header)} + (lines() * weight_line_bytes);
  }
  constexpr Index panel_bytes() const {
    return headroom_offset() + round_up(lines(), weight_line_bytes);
  }
  constexpr Index bytes() const { return panels() * panel_bytes(); }
};

enum class WeightFormat : std::uint8_t { f16, bf16, bits8, bits4 };

/// How many steps of depth a line holds.
constexpr Index steps_per_line(WeightFormat format) {
  if (format == WeightFormat::bits4) return 8;
  return format == WeightFormat::bits8 ? 4 : 2;
}

constexpr bool is_scaled(WeightFormat format) { return format >= WeightFormat::bits8; }

/// The layout of weights that are multiplied with f32 activations.
///
/// A line of f16 or bf16 is two rows of the panel. In the other formats a weight is `(level - zero)
/// * scale`, where levels and zeros are unsigned, and each column has four bytes of a line. With 4
/// bits, the low halves of those bytes are four steps of depth, and the high halves are the next
/// four. Such a panel starts with its zeros. Each block of depth follows, as one line of f32 scales
/// and then its lines of levels.
struct WeightPanels {
  /// `block` is a multiple of this.
  static constexpr Index block_grain = 8;

  WeightFormat format = WeightFormat::f16;
  Index depth = 0;
  Index columns = 0;
  Index block = block_grain;     ///< The steps of depth that share a scale.
  bool has_block_zeros = false;  ///< Otherwise all blocks of a column share a zero.

  constexpr Index blocks() const { return ceil_div(depth, block); }
  constexpr Index block_bytes() const {
    return ((block / steps_per_line(format)) + (is_scaled(format) ? 1 : 0)) * weight_line_bytes;
  }
  /// Where the zeros of a block are in its panel.
  constexpr Index zeros_offset(Index number) const {
    return has_block_zeros ? number * panel_columns : 0;
  }
  /// Where a block starts in its panel.
  constexpr Index block_offset(Index number) const {
    const Index zeros = is_scaled(format) ? zeros_offset(blocks() - 1) + panel_columns : 0;
    return round_up(zeros, weight_line_bytes) + (number * block_bytes());
  }
  constexpr Index panels() const { return ceil_div(columns, panel_columns); }
  constexpr Index panel_bytes() const { return block_offset(blocks()); }
};

/// Some rows and columns of `c = a * b`, where `b` is in `layout`. `a` and `c` are dense.
struct WeightProduct {
  WeightPanels layout;
  Range rows;
  Range columns;  ///< It starts at a panel.
  const float* a = nullptr;
  const std::byte* b = nullptr;
  float* c = nullptr;
  Epilogue epilogue{};
};

}  // namespace troupe::kernels
