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
      const Real* from = b + (j * stride) + k;
      if (j + lanes <= columns) {
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i) square[i] = load(from + (i * stride), count);
      } else {
        for (Index i = 0; i < lanes; ++i)
          square[i] = j + i < columns ? load(from + (i * stride), count) : Vec{};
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

/// The parts of the epilogue that are kernels of their own, on `count` adjacent elements of `c`.
void finish_run(const Product& product, Real* c, Index count) {
  if (product.gate_kernel != nullptr)
    product.gate_kernel({c}, {reals(product.gate) + (c - reals(product.c))}, c, count);
  if (product.map != nullptr) product.map(c, c, count);
}

/// The same on a block of `c`, best while that is still in the nearest cache.
void finish_block(const Product& product, Real* c, Index rows, Index columns) {
  if (product.gate_kernel == nullptr && product.map == nullptr) return;
  if (columns == product.c_row_stride) columns *= std::exchange(rows, 1);
  for (Index row = 0; row < rows; ++row)
    finish_run(product, c + (row * product.c_row_stride), columns);
}

/// Runs `tile`, which starts at the first row, down all rows in tiles of near-equal height.
void multiply_rows(const Product& product, Tile tile, Index vectors, bool is_last) {
  const Index tiles = ceil_div(product.rows, tile_height(vectors));
  const Index least = product.rows / tiles;
  const Index taller = product.rows % tiles;
  const Offsets rows = product.a_rows;
  for (Index t = 0, row = 0; t < tiles; ++t) {
    const Index height = least + (t < taller ? 1 : 0);
    if (rows.table != nullptr) {
      for (Index i = 0; i < height; ++i) tile.a[i] = reals(product.a) + rows.table[row + i];
    } else {  // All of them, without a loop's branches. Those past the height are never read.
      const Real* first = reals(product.a) + (row * rows.stride);
#pragma GCC unroll 8
      for (Index i = 0; i < tallest_tile; ++i)
        tile.a[i] = first + (std::min(i, height - 1) * rows.stride);
    }
    row += height;
    tile_kernels[((vectors - 1) * tallest_tile) + height - 1](tile);
    if (is_last) finish_block(product, tile.c, height, ((vectors - 1) * lanes) + tile.last_lanes);
    tile.c += height * tile.c_stride;
    if (tile.gate != nullptr) tile.gate += height * tile.c_stride;
  }
}

void multiply_panels(const Product& product) {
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
      if (last && product.gate != nullptr && product.gate_kernel == nullptr)
        tile.gate = reals(product.gate) + column;
      multiply_rows(product, tile, width / lanes, last);
    }
  }
}

/// With few columns, most lanes would be empty. The transposed product fills them with rows.
bool is_narrow(const Product& product) {
  return product.columns <= lanes / 4 && product.rows >= lanes && product.a_rows.table == nullptr &&
         product.a_depth.table == nullptr &&
         (product.a_rows.stride == 1 || product.a_depth.stride == 1);
}

void multiply_narrow(const Product& product) {
  constexpr Index block = 256;
  alignas(vector_bytes) std::array<Real, block * lanes / 4> columns;
  const Index stride = product.c_row_stride;
  for (Index first = 0; first < product.rows; first += block) {
    const Index rows = std::min(block, product.rows - first);
    Real* c = reals(product.c) + (first * stride);
    for (Index j = 0; product.accumulate && j < product.columns; ++j) {
      for (Index i = 0; i < rows; ++i) columns[(j * block) + i] = c[(i * stride) + j];
    }
    multiply_panels({.rows = product.columns,
                     .columns = rows,
                     .depth = product.depth,
                     .a = product.b,
                     .a_rows = {.stride = product.b_column_stride},
                     .a_depth = {.stride = product.b_depth_stride},
                     .b = reals(product.a) + (first * product.a_rows.stride),
                     .b_depth_stride = product.a_depth.stride,
                     .b_column_stride = product.a_rows.stride,
                     .c = columns.data(),
                     .c_row_stride = block,
                     .accumulate = product.accumulate});
    for (Index j = 0; j < product.columns; ++j) {
      Real* column = &columns[j * block];
      for_each_vector(rows, [&](Index at, Index count) {
        Vec sum = load(column + at, count);
        if (product.bias != nullptr) sum += reals(product.bias)[j];
        store(column + at, product.relu ? relu(sum) : sum, count);
      });
      for (Index i = 0; i < rows; ++i) c[(i * stride) + j] = column[i];
    }
    Product rest = product;
    if (rest.gate != nullptr && rest.gate_kernel == nullptr)
      rest.gate_kernel = binary(Binary::relu_gate);
    finish_block(rest, c, rows, product.columns);
  }
}

}  // namespace

void multiply(const Product& product) {
  if (product.rows > 0) is_narrow(product) ? multiply_narrow(product) : multiply_panels(product);
}

}  // namespace troupe::kernels::real
