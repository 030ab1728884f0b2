#include <utility>

#include "kernels/cpu/quantized/dot.hpp"
#include "kernels/cpu/real/apply_epilogue.hpp"

// The product of 4-bit weights with activations that are rounded to 8 bits, block by block. A block
// is summed exactly in integers, and the blocks are then scaled and added in order of depth.
namespace troupe::kernels::quantized {
namespace {

/// What precedes the i8 levels of each block of a row.
struct BlockHeader {
  float scale;
  std::int32_t minus_sum;  // Of the levels. Only its low 16 bits count.
};

constexpr int tile_vectors = std::max(2, line_vectors);
constexpr Index tile_width = tile_vectors * lanes;
constexpr int most_rows = std::min(6, (vector_registers - (2 * tile_vectors) - 4) / tile_vectors);

void round_row(const float* x, const WeightPanels& layout, std::byte* to) {
  const Rounder round({0, -127, 127});
  for (Index first = 0; first < layout.depth; first += layout.block) {
    const Index count = std::min(layout.block, layout.depth - first);
    Vec largest{};
    real::for_each_vector(count, [&](Index at, Index n) {
      largest = real::maximum(largest, Vec(Sums(real::load(x + first + at, n)) & 0x7fffffff));
    });
    // A NaN or an infinity makes the scale one too, and so spoils the row's results as it should.
    const float scale = real::across<real::maximum>(largest)[0] / 127;
    const float inverse = scale > 0 ? 1 / scale : 0;
    std::byte* const levels = to + sizeof(BlockHeader);
    Vec total{};
    real::for_each_vector(count, [&](Index at, Index n) {
      const Sums rounded = round(real::load(x + first + at, n) * inverse);
      store_bytes(levels + at, rounded, n);
      total -= Vec(rounded) - 0x1.8p23F;
    });
    std::fill(levels + count, levels + layout.block, std::byte{0});
    const BlockHeader header{scale, static_cast<std::int32_t>(real::across<real::add>(total)[0])};
    std::memcpy(to, &header, sizeof header);
    to = levels + layout.block;
  }
}

struct Columns {
  const WeightProduct& product;
  Index first;
  Index row_bytes;
  Index panel_bytes;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <int Rows>
void multiply_blocks(const Columns& columns, const std::byte* a, Index first_row) {
  const WeightProduct& product = columns.product;
  const WeightPanels& layout = product.layout;
  const Index width = product.columns.end - columns.first;
  const Index row_bytes = columns.row_bytes;
  const std::byte* const panel = product.b + (columns.first / panel_columns * columns.panel_bytes);
  // Where there is no second panel, the tile computes the first twice.
  const Index next_panel = width > panel_columns ? columns.panel_bytes : 0;
  const auto part_of = [=](const std::byte* line, int j, Index lane_bytes) {
    return line + (j / line_vectors * next_panel) + (j % line_vectors * lanes * lane_bytes);
  };
  // The next tile's weights are fetched while this one's are used.
  const Index ahead = tile_width / panel_columns * columns.panel_bytes;
  const auto fetch = [=](const std::byte* line) __attribute__((always_inline)) {
#pragma GCC unroll 2
    for (int j = 0; j < tile_vectors; j += line_vectors)
      prefetch_to_l2(reinterpret_cast<std::uintptr_t>(part_of(line, j, 4)) + ahead);
  };

  Vec totals[Rows][tile_vectors]{};
  const Index blocks = layout.blocks();
  const std::byte* line = panel + layout.block_offset(0);
  for (Index block = 0; block < blocks; ++block) {
    const std::byte* const header = a;
    const std::byte* const scales = line;
    fetch(scales);
    Sums sums[Rows][tile_vectors];
#pragma GCC unroll 4
    for (int j = 0; j < tile_vectors; ++j) {
      const Sums zeros =
          load_widened<std::uint8_t>(part_of(panel + layout.zeros_offset(block), j, 1));
#pragma GCC unroll 6
      for (int i = 0; i < Rows; ++i)
        sums[i][j] = word_products(zeros, broadcast(header + (i * row_bytes) + sizeof(float)));
    }
    a += sizeof(BlockHeader);
    line += weight_line_bytes;
#pragma GCC unroll 1
    for (const std::byte* const end = a + layout.block; a != end;
         a += 8, line += weight_line_bytes) {
      fetch(line);
#pragma GCC unroll 2
      for (Index half = 0; half < 2; ++half) {
        Sums levels[tile_vectors];
#pragma GCC unroll 4
        for (int j = 0; j < tile_vectors; ++j)
          levels[j] = (load_as(part_of(line, j, 4)) >> (4 * half)) & 0x0f0f0f0f;
#pragma GCC unroll 6
        for (int i = 0; i < Rows; ++i) {
          const Sums factor = broadcast(a + (i * row_bytes) + (4 * half));
#pragma GCC unroll 4
          for (int j = 0; j < tile_vectors; ++j)
            sums[i][j] = dot_bytes(sums[i][j], levels[j], factor);
        }
      }
    }
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Vec scale = Vec(broadcast(header + (i * row_bytes)));
#pragma GCC unroll 4
      for (int j = 0; j < tile_vectors; ++j) {
        totals[i][j] = real::multiply_add(
            to_reals(sums[i][j]), scale * load_as<Vec>(part_of(scales, j, 4)), totals[i][j]);
      }
    }
  }
  real::apply_epilogue(&product.epilogue, product.c, [&](auto visit) {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < tile_vectors; ++j) {
        if (j * lanes >= width) continue;
        visit(totals[i][j], (first_row + i) * layout.columns, columns.first + (j * lanes),
              width - (j * lanes));
      }
    }
  });
}
// NOLINTEND(modernize-avoid-c-arrays)

constexpr auto tiles_by_height = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{multiply_blocks<I + 1>...};
}(std::make_integer_sequence<int, most_rows>{});

}  // namespace

void multiply_rounded(const WeightProduct& product, void* scratch) {
  const WeightPanels& layout = product.layout;
  const Range rows = product.rows;
  if (rows.size() == 0) return;
  Columns columns{product, product.columns.begin, rounded_row_bytes(layout), layout.panel_bytes()};
  auto* const rounded = static_cast<std::byte*>(scratch);
  for (Index i = 0; i < rows.size(); ++i)
    round_row(product.a + ((rows.begin + i) * layout.depth), layout,
              rounded + (i * columns.row_bytes));

  const Index tiles = ceil_div(rows.size(), most_rows);
  const Index shorter = rows.size() / tiles;
  const Index taller = rows.size() % tiles;
  for (; columns.first < product.columns.end; columns.first += tile_width) {
    for (Index tile = 0, row = 0; tile < tiles; ++tile) {
      const Index height = shorter + (tile < taller ? 1 : 0);
      tiles_by_height[height - 1](columns, rounded + (row * columns.row_bytes), rows.begin + row);
      row += height;
    }
  }
  real::map_block(product.epilogue,
                  product.c + (rows.begin * layout.columns) + product.columns.begin, rows.size(),
                  product.columns.size(), layout.columns);
}

}  // namespace troupe::kernels::quantized
