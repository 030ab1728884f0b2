#include "kernels/cpu/quantized/tiles.hpp"

#include <utility>

namespace troupe::kernels::quantized {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <Method How, int Rows, int Panels>
class TileLoop {
 public:
  [[gnu::flatten]] static void compute(Tile& tile) {
    TileLoop loop(tile);
    for (Index y = 0; y < tile.outer.count; ++y) {
      for (Index x = 0; x < tile.inner.count; ++x) {
        loop.add_segment((y * tile.outer.a_stride) + (x * tile.inner.a_stride),
                         (y * tile.outer.b_stride) + (x * tile.inner.b_stride));
      }
    }
    tile.ahead = loop.ahead_;
    for_each_sum([&](int i, int j) {
      const Sums sum = loop.sums_[i][j];
      std::memcpy(&tile.sums[i][j * lanes], &sum, sizeof sum);
    });
  }

 private:
  static constexpr int vectors = Panels * line_vectors;
  static constexpr bool may_saturate = How == Method::bytes && !has_exact_bytes;

  struct Line {
    Sums parts[vectors];
  };

  explicit TileLoop(const Tile& tile)
      : tile_(tile),
        panel_bytes_(tile.panel_bytes),
        ahead_(tile.ahead),
        ahead_step_(tile.ahead_step) {
    for_each_sum([&](int i, int j) {
      a_[i] = tile.a[i];
      sums_[i][j] = load_as(&tile.initial[j * lanes]);
    });
  }

  template <class Visit>
  static void for_each_sum(Visit visit) {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) visit(i, j);
    }
  }

  Line load_line(const std::byte* line) const {
    Line b;
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) {
      b.parts[j] =
          load_as(line + (j / line_vectors * panel_bytes_) + (j % line_vectors * vector_bytes));
      if constexpr (How == Method::depthwise)
        b.parts[j] = even_bytes(b.parts[j]) - load_as(&tile_.zeros[j * lanes]);
    }
    return b;
  }

  /// Takes the bytes of the activations that are in `mask`.
  void step(Index at, const std::byte* line, std::uint32_t mask = ~0U) {
    const Line b = load_line(line);
    Sums factor{};
    for_each_sum([&](int i, int j) {
      if constexpr (How == Method::depthwise) {
        factor = load_widened<std::uint16_t>(a_[i] + at + (2 * lanes * j));
      } else if (j == 0) {
        factor = broadcast(a_[i] + at) & mask;
      }
      sums_[i][j] = (How == Method::bytes ? dot_bytes : dot_words)(sums_[i][j], factor, b.parts[j]);
    });
  }

  /// One product cannot saturate, so this takes the even activations and then the odd ones.
  void exact_step(Index at, const std::byte* line) {
    step(at, line, 0x00ff00ff);
    step(at, line, 0xff00ff00);
  }

  void two_steps(Index at, const std::byte* line, const Headroom* of_first_panel) {
    Headroom headroom = *of_first_panel;
    for (int panel = 1; panel < Panels; ++panel)
      headroom = std::min(headroom, of_first_panel[panel * panel_bytes_]);
    const std::byte* const next = line + weight_line_bytes;
    if (headroom == Headroom::four) [[likely]] {
      const std::array b{load_line(line), load_line(next)};
      Sums factors[2]{};
      for_each_sum([&](int i, int j) {
        for (Index k = 0; j == 0 && k < 2; ++k) factors[k] = broadcast(a_[i] + at + (4 * k));
        sums_[i][j] =
            dot_byte_pairs(sums_[i][j], factors[0], b[0].parts[j], factors[1], b[1].parts[j]);
      });
    } else if (headroom == Headroom::two) {
      step(at, line);
      step(at + 4, next);
    } else {
      exact_step(at, line);
      exact_step(at + 4, next);
    }
  }

  /// `at` and `offset` are where it starts in the activations and in the weights.
  void add_segment(Index at, Index offset) {
    const std::byte* line = tile_.b + offset;
    const Index end = at + (How == Method::depthwise ? 4 : 4 * tile_.steps);
    const auto pass = [&](Index steps) {
      prefetch_to_l2(ahead_);
      ahead_ += steps * ahead_step_;
      line += steps * weight_line_bytes;
    };
    if constexpr (may_saturate) {
      const Headroom* headroom = tile_.headroom + (offset / weight_line_bytes);
#pragma GCC unroll 1
      for (; at + 4 < end; at += 8, pass(2), headroom += 2) two_steps(at, line, headroom);
      if (at < end) exact_step(at, line);
    } else {
#pragma GCC unroll 1
      for (; at != end; at += 4, pass(1)) step(at, line);
    }
  }

  const Tile& tile_;
  Index panel_bytes_;
  std::uintptr_t ahead_;
  Index ahead_step_;
  const std::byte* a_[Rows];
  Sums sums_[Rows][vectors];
};
// NOLINTEND(modernize-avoid-c-arrays)

template <Method How>
void compute_with(Tile& tile, Index rows, Index panels) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{TileLoop<How, (I / tile_panels) + 1, (I % tile_panels) + 1>::compute...};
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
