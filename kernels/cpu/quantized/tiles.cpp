#include "kernels/cpu/quantized/tiles.hpp"

#include <utility>

namespace troupe::kernels::quantized {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <Method How, int Rows, int Panels>
void multiply_tile(Tile& tile) {
  constexpr int vectors = Panels * line_vectors;
  Sums sums[Rows][vectors];
  const std::byte* a[Rows];
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    a[i] = tile.a[i];
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) sums[i][j] = load_as(&tile.initial[j * lanes]);
  }
  const Index panel_bytes = tile.panel_bytes;
  const auto step = [&](Index at, const std::byte* line) __attribute__((always_inline)) {
    Sums b[vectors];
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) {
      b[j] = load_as(line + (j / line_vectors * panel_bytes) + (j % line_vectors * vector_bytes));
      if constexpr (How == Method::depthwise)
        b[j] = even_bytes(b[j]) - load_as(&tile.zeros[j * lanes]);
    }
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Sums factor = broadcast(a[i] + at);
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) {
        if constexpr (How == Method::bytes) {
          sums[i][j] = dot_bytes(sums[i][j], factor, b[j]);
        } else if constexpr (How == Method::words) {
          sums[i][j] = dot_words(sums[i][j], factor, b[j]);
        } else {
          const Sums own = load_widened<std::uint16_t>(a[i] + at + (2 * lanes * j));
          sums[i][j] = dot_words(sums[i][j], own, b[j]);
        }
      }
    }
  };
  std::uintptr_t ahead = tile.ahead;
  const Index ahead_step = tile.ahead_step;
  for (Index y = 0; y < tile.outer.count; ++y) {
    for (Index x = 0; x < tile.inner.count; ++x) {
      Index at = (y * tile.outer.a_stride) + (x * tile.inner.a_stride);
      const std::byte* line = tile.b + (y * tile.outer.b_stride) + (x * tile.inner.b_stride);
      const Index end = at + (How == Method::depthwise ? 4 : 4 * tile.steps);
#pragma GCC unroll 1
      for (; at != end; at += 4, line += weight_line_bytes, ahead += ahead_step) {
        prefetch_to_l2(ahead);
        step(at, line);
      }
    }
  }
  tile.ahead = ahead;
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) {
      const Sums sum = sums[i][j];
      std::memcpy(&tile.sums[i][j * lanes], &sum, sizeof sum);
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

template <Method How>
void compute_with(Tile& tile, Index rows, Index panels) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_tile<How, (I / tile_panels) + 1, (I % tile_panels) + 1>...};
  }(std::make_integer_sequence<int, tile_height(How) * tile_panels>{});
  kernels[((rows - 1) * tile_panels) + panels - 1](tile);
}

}  // namespace

void compute_tile(Tile& tile, Method method, Index rows, Index panels) {
  if constexpr (has_fast_bytes) {
    if (method == Method::bytes) return compute_with<Method::bytes>(tile, rows, panels);
  }
  if constexpr (!has_exact_bytes) {
    if (method == Method::words) return compute_with<Method::words>(tile, rows, panels);
  }
  compute_with<Method::depthwise>(tile, rows, panels);
}

void widen_lines(const std::byte* from, Index lines, std::byte* to) {
  for (Index line = 0; line < lines; ++line, to += weight_line_bytes) {
    for (int j = 0; j < line_vectors; ++j, from += vector_bytes, to += vector_bytes) {
      const Sums even = even_bytes(load_as(from));
      const Sums odd = odd_bytes(load_as(from));
      const Sums first = (even & 0xffff) | (odd << 16);
      const Sums second = (even >> 16) | (odd & 0xffff0000);
      std::memcpy(to, &first, sizeof first);
      std::memcpy(to + weight_line_bytes, &second, sizeof second);
    }
  }
}

}  // namespace troupe::kernels::quantized
