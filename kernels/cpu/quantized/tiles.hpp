#pragma once

#include "kernels/cpu/quantized/dot.hpp"

// The inner loops of integer products. A tile is a few pixels by a few panels, whose sums stay in
// registers through the whole depth.
namespace troupe::kernels::quantized {

inline constexpr int tile_panels = vector_bytes == 64 ? 4 : 1;
inline constexpr Index tile_columns = tile_panels * panel_columns;
inline constexpr int tallest_tile = 6;

/// How a tile multiplies.
enum class Method : std::uint8_t {
  bytes,  ///< A step is four `Activation` and a line of weights.
  words,  ///< A step is two i16, and a line of weights that has been widened to i16.
  /// Each column has activations of its own, as i16. A segment is one of those and one line.
  depthwise,
};

constexpr int tile_height(Method method) {
  // Taking two steps at a time needs registers for two lines.
  if (method == Method::bytes && !has_exact_bytes) return vector_registers == 32 ? 4 : 3;
  return vector_registers == 16 && line_vectors == 4 ? 2 : tallest_tile;
}

/// A loop over segments, whose strides are in bytes.
struct SegmentLoop {
  Index count = 1;
  Index a_stride = 0;
  Index b_stride = 0;
};

struct Tile {
  using Row = std::array<std::uint32_t, tile_columns>;

  alignas(weight_line_bytes) std::array<Row, tallest_tile> sums;
  alignas(weight_line_bytes) Row initial;  ///< What each row of `sums` starts from.
  alignas(weight_line_bytes) Row zeros;    ///< The weights' zero points.
  std::array<const std::byte*, tallest_tile> a;
  const std::byte* b;
  const Headroom* headroom;  ///< Of the line at `b`. It is for `Method::bytes`.
  Index panel_bytes;
  SegmentLoop outer;
  SegmentLoop inner;
  Index steps;  ///< In each segment.
  /// Each step prefetches `ahead`, and then moves it on by `ahead_step`.
  std::uintptr_t ahead;
  Index ahead_step;
};

/// Computes that many rows and panels of `tile.sums`.
void compute_tile(Tile& tile, Method method, Index rows, Index panels);

/// Writes each line of i8 as two lines of i16.
void widen_lines(const std::byte* from, Index lines, std::byte* to);

}  // namespace troupe::kernels::quantized
