#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/real/real.hpp"

// A product is cut into panels of columns and blocks of depth. Each block of `b` is packed when
// that pays, and then meets every row of `a`, a register tile at a time. Every output element is
// one chain of multiply-adds in order of depth, whatever the tile.
namespace troupe::kernels::real {
namespace {

// The accumulators, one row of `b` and one broadcast must fit in 32 or 16 registers.
constexpr int panel_vectors = vector_bytes == 64 ? 4 : 2;
constexpr int tallest_tile = 8;
constexpr int tile_height(Index vectors) { return vectors == panel_vectors ? 6 : tallest_tile; }
constexpr Index panel_width = panel_vectors * lanes;
constexpr Index depth_block = 320;
// With fewer rows than this, reading `b` where it lies is cheaper than packing it.
constexpr Index rows_worth_packing = 13;

struct Tile {
  std::array<const Real*, tallest_tile> a;
  const Index* a_depth;
  Index depth;
  const Real* b;  // Whole vectors can be read from each row.
  Index b_stride;
  Real* c;
  Index c_stride;
  Index last_lanes;  // The columns in the last vector.
  bool accumulate;
  const Real* bias;
  bool relu;
  const Real* gate;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <int Rows, int Vectors>
void multiply_tile(const Tile& tile) {
  Vec sums[Rows][Vectors];
  Real* const c = tile.c;
  const Index c_stride = tile.c_stride;
  const Index last_lanes = tile.last_lanes;
  const auto for_each_sum = [&](auto visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        visit(sums[i][j], i * c_stride, j * lanes, j + 1 < Vectors ? lanes : last_lanes);
      }
    }
  };
  if (tile.accumulate) {
    for_each_sum([&](Vec& sum, Index row, Index at, Index n) { sum = load(c + row + at, n); });
  } else {
    for_each_sum([](Vec& sum, Index, Index, Index) { sum = Vec{}; });
  }

  const Real* b = tile.b;
  for (const Index *k = tile.a_depth, *end = k + tile.depth; k != end; ++k, b += tile.b_stride) {
    Vec row[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) row[j] = load(b + (j * lanes));
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vec a = splat(tile.a[i][*k]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] = multiply_add(a, row[j], sums[i][j]);
    }
  }

  if (const Real* bias = tile.bias) {
    for_each_sum([&](Vec& sum, Index, Index at, Index n) { sum += load(bias + at, n); });
  }
  if (tile.relu) for_each_sum([](Vec& sum, Index, Index, Index) { sum = relu(sum); });
  if (const Real* gate = tile.gate) {
    for_each_sum([&](Vec& sum, Index row, Index at, Index n) {
      sum = relu_gate(sum, load(gate + row + at, n));
    });
  }
  for_each_sum([&](Vec& sum, Index row, Index at, Index n) { store(c + row + at, sum, n); });
}

/// Swaps rows and columns of a square of vectors, by interleaving its halves log2(lanes) times.
template <std::size_t... Lane>
[[gnu::always_inline]] inline void transpose(Vec (&square)[lanes], std::index_sequence<Lane...>) {
#pragma GCC unroll 4
  for (Index round = 1; round < lanes; round *= 2) {
    Vec next[lanes];
#pragma GCC unroll 8
    for (Index i = 0; i < lanes / 2; ++i) {
      const Vec top = square[i];
      const Vec bottom = square[i + (lanes / 2)];
      next[2 * i] = __builtin_shufflevector(top, bottom, ((Lane / 2) + (Lane % 2 * lanes))...);
      next[(2 * i) + 1] =
          __builtin_shufflevector(top, bottom, ((Lane / 2) + (Lane % 2 * lanes) + (lanes / 2))...);
    }
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) square[i] = next[i];
  }
}

/// Packs a block of `b` whose columns are contiguous. `to` has room for a whole last square.
void pack_columns(const Real* b, Index stride, Index depth, Index columns, Real* to, Index width) {
  for (Index j = 0; j < columns; j += lanes) {
    for_each_vector(depth, [&](Index k, Index count) {
      Vec square[lanes];
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i) {
        square[i] = j + i < columns ? load(b + ((j + i) * stride) + k, count) : Vec{};
      }
      transpose(square, std::make_index_sequence<lanes>{});
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i) store(to + ((k + i) * width) + j, square[i]);
    });
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

/// Packs a block of `b` whose rows are contiguous.
void pack_rows(const Real* b, Index stride, Index depth, Index columns, Real* to, Index width) {
  for (Index k = 0; k < depth; ++k, b += stride, to += width) {
    for_each_vector(columns, [=](Index at, Index count) { store(to + at, load(b + at, count)); });
  }
}

using TileKernel = void (*)(const Tile&);

template <int... I>
constexpr auto make_tile_kernels(std::integer_sequence<int, I...>) {
  constexpr auto vectors = [](int i) { return (i / tallest_tile) + 1; };
  return std::array<TileKernel, sizeof...(I)>{
      multiply_tile<std::min((I % tallest_tile) + 1, tile_height(vectors(I))), vectors(I)>...};
}

constexpr auto tile_kernels =
    make_tile_kernels(std::make_integer_sequence<int, panel_vectors * tallest_tile>{});

/// Runs `tile`, which starts at the first row, down all rows in tiles of near-equal height.
void multiply_rows(const Product& product, Tile tile, Index vectors) {
  const Index tiles = ceil_div(product.rows, tile_height(vectors));
  const Index least = product.rows / tiles;
  const Index taller = product.rows % tiles;
  const Offsets rows = product.a_rows;
  for (Index t = 0, row = 0; t < tiles; ++t) {
    const Index height = least + (t < taller ? 1 : 0);
    for (Index i = 0; i < height; ++i, ++row) {
      tile.a[i] = reals(product.a) + (rows.table != nullptr ? rows.table[row] : row * rows.stride);
    }
    tile_kernels[((vectors - 1) * tallest_tile) + height - 1](tile);
    tile.c += height * tile.c_stride;
    if (tile.gate != nullptr) tile.gate += height * tile.c_stride;
  }
}

}  // namespace

void multiply(const Product& product) {
  if (product.rows == 0) return;
  alignas(vector_bytes) std::array<Real, depth_block * panel_width> packed;
  std::array<Index, depth_block> depth_offsets;
  const Index blocks = std::max<Index>(1, ceil_div(product.depth, depth_block));

  for (Index block = 0; block < blocks; ++block) {
    const Range depth = share(product.depth, blocks, block, lanes);
    const bool last = block + 1 == blocks;
    Tile tile{};
    tile.depth = depth.size();
    tile.c_stride = product.c_row_stride;
    tile.accumulate = product.accumulate || block > 0;
    tile.relu = last && product.relu;
    if (product.a_depth.table != nullptr) {
      tile.a_depth = product.a_depth.table + depth.begin;
    } else {
      for (Index k = 0; k < depth.size(); ++k) {
        depth_offsets[k] = (depth.begin + k) * product.a_depth.stride;
      }
      tile.a_depth = depth_offsets.data();
    }

    for (Index column = 0; column < product.columns; column += panel_width) {
      const Index columns = std::min(panel_width, product.columns - column);
      const Index width = round_up(columns, lanes);
      const Real* b = reals(product.b) + (depth.begin * product.b_depth_stride) +
                      (column * product.b_column_stride);
      tile.b = packed.data();
      tile.b_stride = width;
      if (product.b_column_stride != 1) {
        pack_columns(b, product.b_column_stride, depth.size(), columns, packed.data(), width);
      } else if (columns != width ||
                 (product.b_depth_stride > panel_width && product.rows >= rows_worth_packing)) {
        pack_rows(b, product.b_depth_stride, depth.size(), columns, packed.data(), width);
      } else {
        tile.b = b;
        tile.b_stride = product.b_depth_stride;
      }
      tile.c = reals(product.c) + column;
      tile.last_lanes = columns - (width - lanes);
      if (last && product.bias != nullptr) tile.bias = reals(product.bias) + column;
      if (last && product.gate != nullptr) tile.gate = reals(product.gate) + column;
      multiply_rows(product, tile, width / lanes);
    }
  }
}

}  // namespace troupe::kernels::real
