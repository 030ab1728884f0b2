#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/cpu/real/apply_epilogue.hpp"
#include "kernels/cpu/real/panels.hpp"
#include "kernels/cpu/real/real.hpp"

// The matrix product. `b` is divided into panels of columns, and each panel into blocks of depth. A
// block is packed if that pays, and is then multiplied by every row of `a`, one register tile at a
// time. Each output element is a single chain of multiply-adds in order of depth, so its bits do
// not depend on the tile that it falls in.
namespace troupe::kernels::real {
namespace {

constexpr int tallest_tile = 8;
constexpr int tile_height(Index vectors) { return vectors == panel_vectors ? 6 : tallest_tile; }
constexpr Index depth_block = 192;
// Only tiles of at least this many rows get an unrolled loop. Tiles with fewer rows are limited by
// memory anyway.
constexpr int lowest_unrolled = vector_bytes > 16 ? 4 : tallest_tile + 1;
// With fewer rows than this, reading `b` where it lies is cheaper than packing it.
constexpr Index rows_worth_packing = 13;

/// The memory that the next block of `b` will need. Each tile prefetches a little of it, so that it
/// arrives while the arithmetic goes on. The address is an integer and not a pointer, because it
/// may lie past the end of `b`.
struct Lookahead {
  std::uintptr_t address = 0;
  Index step = 0;  // How far `address` moves for every four steps of depth.
  Index tile_step = 0;
};

// If this were not inlined, g++ would take it for a function with no effect, and drop the calls.
[[gnu::always_inline]] inline void fetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// One block of `b`, and the parts of `a` and `c` that it is multiplied with and into.
struct Block {
  const Real* a;
  Offsets a_rows;
  const Index* a_depth;
  bool a_in_fours;  // Whether each four steps of depth are contiguous in `a`.
  Index depth;
  const Real* b;  // Whole vectors can be read from each row.
  Index b_stride;
  // The start of the whole result, since the epilogue's operands use the same offsets.
  Real* c;
  Index c_stride;
  Index column;
  Index last_lanes;  // The columns in the last vector.
  bool accumulate;
  const Epilogue* epilogue;  // Null except in the last block of depth.
  Lookahead ahead;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_tile(const Block& block, Index first) {
  Vec sums[Rows][Vectors];
  Real* const c = block.c;
  const auto for_each_sum = [&, stride = block.c_stride, column = block.column,
                             last = block.last_lanes](auto visit) __attribute__((always_inline)) {
    Index row = first * stride;
    // Hides `row` from the optimiser. Otherwise the compiler computes every address of every
    // post-op ahead of the loop, and spills them all to the stack.
    asm volatile("" : "+r"(row));
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i, row += stride) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        visit(sums[i][j], row, column + (j * lanes), j + 1 < Vectors ? lanes : last);
    }
  };
  if (block.accumulate) {
    for_each_sum([&](Vec& sum, Index row, Index at, Index n) { sum = load(c + row + at, n); });
  } else {
    for_each_sum([](Vec& sum, Index, Index, Index) { sum = Vec{}; });
  }

  const Real* a[Rows];
  const Offsets rows = block.a_rows;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i)
    a[i] = block.a + (rows.table != nullptr ? rows.table[first + i] : (first + i) * rows.stride);
  const auto step = [&](const Real* b, Index k) __attribute__((always_inline)) {
    Vec row[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) row[j] = load(b + (j * lanes));
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vec factor = splat(a[i][k]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) accumulate(sums[i][j], factor, row[j]);
    }
  };
  const Real* b = block.b;
  const Index* k = block.a_depth;
  const Index* const end = k + block.depth;
  // Taking four steps of depth at a time needs fewer loop and address instructions. Those would
  // delay the arithmetic on a core with narrow issue, or with a busy sibling thread.
  const auto in_fours = [&](auto offset) __attribute__((always_inline)) {
    constexpr Index width = Vectors * lanes;
    std::uintptr_t ahead = block.ahead.address;
    const Index* const last = end - (block.depth % 4);
    // Told how hot the loop is, g++ keeps each sum in one register.
    for (; __builtin_expect_with_probability(k != last, 1, 0.999) != 0; k += 4, b += 4 * width) {
      fetch(ahead);
      if constexpr (Vectors * vector_bytes > line_bytes) fetch(ahead + line_bytes);
      ahead += block.ahead.step;
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) step(b + (i * width), offset(i));
    }
  };
  if (Rows >= lowest_unrolled && block.b_stride == Vectors * lanes) {
    if (block.a_in_fours) {
      in_fours([&](int i) { return *k + i; });
    } else {
      in_fours([&](int i) { return k[i]; });
    }
  }
  for (; k != end; ++k, b += block.b_stride) step(b, *k);
  apply_epilogue(block.epilogue, c, for_each_sum);
}
// NOLINTEND(modernize-avoid-c-arrays)

template <int Rows, int Vectors>
void multiply_tiles(Block& block, Range rows) {
  for (Index first = rows.begin; first < rows.end; first += Rows) {
    multiply_tile<Rows, Vectors>(block, first);
    block.ahead.address += block.ahead.tile_step;
    if (block.epilogue == nullptr) continue;
    map_block(*block.epilogue, block.c + (first * block.c_stride) + block.column, Rows,
              ((Vectors - 1) * lanes) + block.last_lanes, block.c_stride);
  }
}

using TileKernel = void (*)(Block&, Range);

template <int... I>
constexpr auto make_tile_kernels(std::integer_sequence<int, I...>) {
  constexpr auto vectors = [](int i) { return (i / tallest_tile) + 1; };
  return std::array<TileKernel, sizeof...(I)>{
      multiply_tiles<std::min((I % tallest_tile) + 1, tile_height(vectors(I))), vectors(I)>...};
}

constexpr auto tile_kernels =
    make_tile_kernels(std::make_integer_sequence<int, panel_vectors * tallest_tile>{});

/// Divides all the rows into tiles whose heights differ by at most one.
struct RowTiles {
  RowTiles(Index all_rows, Index vectors)
      : rows(all_rows),
        count(vectors == panel_vectors ? ceil_div(rows, tile_height(panel_vectors))
                                       : ceil_div(rows, tallest_tile)),
        height(rows / count),
        kernels(&tile_kernels[((vectors - 1) * tallest_tile) + height - 1]) {}

  void multiply(Block& block) const {
    const Index taller = (rows - (height * count)) * (height + 1);
    if (taller > 0) kernels[1](block, {0, taller});
    kernels[0](block, {taller, rows});
  }

  Index rows;
  Index count;
  Index height;
  const TileKernel* kernels;
};

/// Points `block` at rows `depth` of a panel of `b`, which it packs into `room` if that pays.
void place_block(const Product& product, Range depth, Range columns, Index tiles, Real* room,
                 Block& block) {
  constexpr Index bytes = sizeof(Real);
  const Index width = round_up(columns.size(), lanes);
  block.b_stride = width;
  if (product.b_is_packed) {
    block.b = reals(product.b) + (columns.begin * product.depth) + (depth.begin * width);
    const Index step = ceil_div(4 * width * bytes, tiles);
    block.ahead = {reinterpret_cast<std::uintptr_t>(block.b + (depth.size() * width)), step,
                   step * (depth.size() / 4)};
    return;
  }
  if (product.b_column_stride != 1 || columns.size() != width ||
      (product.b_depth_stride > panel_width && product.rows >= rows_worth_packing)) {
    pack_block(product, depth, columns, room);
    block.b = room;
  } else {
    block.b = reals(product.b) + (depth.begin * product.b_depth_stride) + columns.begin;
    block.b_stride = product.b_depth_stride;
  }
  block.ahead = {reinterpret_cast<std::uintptr_t>(block.b)};
}

}  // namespace

void multiply_panels(const Product& product) {
  alignas(line_bytes) std::array<Real, depth_block * panel_width> room;
  std::array<Index, depth_block> steps;
  const Index blocks = std::max<Index>(1, ceil_div(product.depth, depth_block));
  const Index block_depth =
      blocks == 1 ? product.depth : round_up(ceil_div(product.depth, blocks), lanes);
  const Offsets a_depth = product.a_depth;
  for (Index k = 0; a_depth.table == nullptr && k < block_depth; ++k) steps[k] = k * a_depth.stride;

  Block block{.a_rows = product.a_rows,
              .a_in_fours = a_depth.table != nullptr ? a_depth.run % 4 == 0 : a_depth.stride == 1,
              .c = reals(product.c),
              .c_stride = product.c_row_stride};
  for_each_panel(product.columns, [&](Range columns) {
    const Index vectors = ceil_div(columns.size(), lanes);
    const RowTiles tiles(product.rows, vectors);
    block.column = columns.begin;
    block.last_lanes = columns.size() - ((vectors - 1) * lanes);
    Range depth;
    do {
      depth = {depth.end, std::min(depth.end + block_depth, product.depth)};
      block.a = reals(product.a) + (a_depth.table != nullptr ? 0 : depth.begin * a_depth.stride);
      block.a_depth = a_depth.table != nullptr ? a_depth.table + depth.begin : steps.data();
      block.depth = depth.size();
      block.accumulate = product.accumulate || depth.begin > 0;
      block.epilogue = depth.end == product.depth ? &product.epilogue : nullptr;
      place_block(product, depth, columns, tiles.count, room.data(), block);
      tiles.multiply(block);
    } while (depth.end < product.depth);
  });
}

void multiply(const Product& product) {
  if (product.rows <= 0) return;
  if (product.depth > 0) {
    is_narrow(product) ? multiply_narrow(product) : multiply_panels(product);
    return;
  }
  // With a depth of 0, only the epilogue is left to do. The operands are empty and may be null, so
  // no offset may be added to their addresses.
  Product empty = product;
  empty.a_rows = {};
  empty.b_is_packed = true;
  multiply_panels(empty);
}

}  // namespace troupe::kernels::real
