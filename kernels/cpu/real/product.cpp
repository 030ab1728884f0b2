#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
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
// A multiply-add must wait for the one before it in the same sum, so a tile needs about eight sums
// to keep the CPU busy. A tile of at most this many rows therefore spans two panels, and a single
// row spans four. With NEON, compilers spill the sums of three such rows.
#ifdef TROUPE_NEON
constexpr int tallest_wide_tile = 2;
#else
constexpr int tallest_wide_tile = 3;
#endif
// With fewer rows than this, reading `b` where it lies is cheaper than packing it.
constexpr Index rows_worth_packing = 13;

/// The part of `b` that will be needed next. The first `tiles` tiles each prefetch an equal share
/// of it, so that it arrives while the arithmetic goes on. The address is an integer and not a
/// pointer, because it may lie past the end of `b`.
struct Lookahead {
  std::uintptr_t address = 0;
  // For every four steps of depth, a tile prefetches `bytes`, and then moves on by `step`.
  Index bytes = 0;
  Index step = 0;
  Index tiles = 0;
};

// If this were not inlined, g++ would take it for a function with no effect, and drop the calls.
[[gnu::always_inline]] inline void fetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

/// Prefetches `bytes` from `address`, rounded up to a power of two, and at most `Most`. A plain
/// loop would take a branch for each line, which measurably delays the arithmetic.
template <Index Most>
[[gnu::always_inline]] inline void fetch(std::uintptr_t address, Index bytes) {
#pragma GCC unroll 16
  for (Index at = 0; at < Most; at += line_bytes) {
    if (std::has_single_bit(static_cast<std::size_t>(at)) && at >= bytes) return;
    fetch(address + at);
  }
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
  Index panel_stride;  // From one panel of `b` to the next, for a tile that spans several.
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
/// Adds the products of the rows `a` with one panel of the block to `sums`.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void add_panel(const Block& block, const Real* const (&a)[Rows],
                                             Vec (&sums)[Rows][Vectors]) {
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
    const Index ahead_bytes = block.ahead.bytes;
    const Index ahead_step = block.ahead.step;
    const Index* const last = end - (block.depth % 4);
    // Told how hot the loop is, g++ keeps each sum in one register.
    for (; __builtin_expect_with_probability(k != last, 1, 0.999) != 0; k += 4, b += 4 * width) {
      fetch<Index{4} * vector_bytes * Vectors>(ahead, ahead_bytes);
      ahead += ahead_step;
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) step(b + (i * width), offset(i));
    }
  };
  if (has_fma && block.b_stride == Vectors * lanes) {
    if (block.a_in_fours) {
      in_fours([&](int i) { return *k + i; });
    } else {
      in_fours([&](int i) { return k[i]; });
    }
  }
  for (; k != end; ++k, b += block.b_stride) step(b, *k);
}

/// As `add_panel`, for several panels. It keeps the factors of `a` in registers and not the row of
/// `b`, which would not fit.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void add_panels(const Block& block, const Real* const (&a)[Rows],
                                              Vec (&sums)[Rows][Vectors]) {
  // These are copied because the compiler would load them again after each prefetch.
  const Index stride = block.b_stride;
  const Index panel_stride = block.panel_stride;
  const Real* b = block.b;
  const std::uintptr_t distance = block.ahead.address - reinterpret_cast<std::uintptr_t>(b);
  for (const Index k : std::span(block.a_depth, block.depth)) {
    Vec factors[Rows];
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) factors[i] = splat(a[i][k]);
#pragma GCC unroll 16
    for (int j = 0; j < Vectors; ++j) {
      const Real* from = b + (j / panel_vectors * panel_stride) + (j % panel_vectors * lanes);
      if (j * vector_bytes % line_bytes == 0)
        fetch(reinterpret_cast<std::uintptr_t>(from) + distance);
      const Vec part = load(from);
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) accumulate(sums[i][j], factors[i], part);
    }
    b += stride;
  }
}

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
#pragma GCC unroll 16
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
  if constexpr (Vectors > panel_vectors) {
    add_panels(block, a, sums);
  } else {
    add_panel(block, a, sums);
  }
  apply_epilogue(block.epilogue, c, for_each_sum);
}
// NOLINTEND(modernize-avoid-c-arrays)

template <int Rows, int Vectors>
void multiply_tiles(Block& block, Range rows) {
  for (Index first = rows.begin; first < rows.end; first += Rows) {
    multiply_tile<Rows, Vectors>(block, first);
    block.ahead.address += block.ahead.step * (block.depth / 4);
    if (--block.ahead.tiles == 0) block.ahead = {reinterpret_cast<std::uintptr_t>(block.b)};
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

constexpr std::array<TileKernel, 4> wide_tile_kernels{
    multiply_tiles<1, 4 * panel_vectors>, multiply_tiles<1, 2 * panel_vectors>,
    multiply_tiles<2, 2 * panel_vectors>, multiply_tiles<3, 2 * panel_vectors>};

/// Divides all the rows into tiles whose heights differ by at most one.
struct RowTiles {
  RowTiles(Index all_rows, Index vectors)
      : rows(all_rows),
        count(vectors == panel_vectors ? ceil_div(rows, tile_height(panel_vectors))
                                       : ceil_div(rows, tallest_tile)),
        height(rows / count),
        kernels(vectors > panel_vectors
                    ? &wide_tile_kernels[vectors == Index{4} * panel_vectors ? 0 : height]
                    : &tile_kernels[((vectors - 1) * tallest_tile) + height - 1]) {}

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

/// The depth of each block of `b`, except that the last may be shallower.
Index block_depth_of(const Product& product) {
  // With few rows, packed weights come from memory about as fast as they are used. Small blocks
  // then keep both the current block and the prefetched one in the L1 cache. With many rows, deep
  // blocks are better, because each block loads and stores the sums once more.
  const Index bytes = 4096 * std::max<Index>(4, ceil_div(product.rows, 6) + 1);
  const bool has_small_blocks = product.b_is_packed && product.rows > tile_height(panel_vectors);
  const Index deepest = has_small_blocks
                            ? std::min(depth_block, bytes / (panel_vectors * vector_bytes))
                            : depth_block;
  if (product.depth <= deepest) return product.depth;
  return round_up(ceil_div(product.depth, ceil_div(product.depth, deepest)), lanes);
}

/// Points `block` at rows `depth` of some panels of `b`, which it packs into `room` if that pays.
void place_block(const Product& product, Range depth, Range columns, Index tiles, Real* room,
                 Block& block) {
  constexpr Index bytes = sizeof(Real);
  const Index width = std::min(panel_width, round_up(columns.size(), lanes));
  block.b_stride = width;
  if (product.b_is_packed) {
    block.b = reals(product.b) + (columns.begin * product.depth) + (depth.begin * width);
    block.panel_stride = panel_width * product.depth;
    const Index step = ceil_div(4 * width * bytes, tiles);
    // Several tiles read the same block, so they prefetch the next one. A single tile reads `b` as
    // a stream, and needs to be only far enough ahead to hide the latency of memory.
    const Index stream_distance = 8192 / ceil_div(columns.size(), panel_width);
    const Index distance = tiles == 1 ? stream_distance : depth.size() * width * bytes;
    block.ahead = {reinterpret_cast<std::uintptr_t>(block.b) + distance, step, step, tiles};
    return;
  }
  if (product.b_column_stride != 1 || columns.size() % lanes != 0 ||
      (product.b_depth_stride > panel_width && product.rows >= rows_worth_packing)) {
    pack_block(product, depth, columns, room);
    block.b = room;
    if (product.b_column_stride == 1) {
      // The hardware does not prefetch rows that are far apart. Four tiles fetch those that will be
      // packed next, a row at a time.
      const Index next = depth.end < product.depth
                             ? (depth.end * product.b_depth_stride) + columns.begin
                             : columns.end;
      block.ahead = {reinterpret_cast<std::uintptr_t>(product.b) + (next * bytes), width * bytes,
                     product.b_depth_stride * bytes, 4};
      return;
    }
  } else {
    block.b = reals(product.b) + (depth.begin * product.b_depth_stride) + columns.begin;
    block.b_stride = product.b_depth_stride;
    block.panel_stride = panel_width;
  }
  block.ahead = {reinterpret_cast<std::uintptr_t>(block.b)};
}

}  // namespace

void multiply_panels(const Product& product) {
  alignas(line_bytes) std::array<Real, depth_block * panel_width> room;
  std::array<Index, depth_block> steps;
  const Index block_depth = block_depth_of(product);
  const Offsets a_depth = product.a_depth;
  for (Index k = 0; a_depth.table == nullptr && k < block_depth; ++k) steps[k] = k * a_depth.stride;

  Block block{.a_rows = product.a_rows,
              .a_in_fours = a_depth.table != nullptr ? a_depth.run % 4 == 0 : a_depth.stride == 1,
              .c = reals(product.c),
              .c_stride = product.c_row_stride};
  const auto multiply_columns = [&](Range columns) {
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
  };
  // `room` holds one panel, so a wide tile needs a `b` that can be read where it lies.
  const bool is_wide =
      product.rows <= tallest_wide_tile && (product.b_is_packed || product.b_column_stride == 1);
  for_each_panel(product.columns, multiply_columns, is_wide ? (product.rows == 1 ? 4 : 2) : 1);
  // A tile's rows would be too short for a call of `map` to reach its speed.
  map_block(product.epilogue, block.c, product.rows, product.columns, product.c_row_stride);
}

void multiply(const Product& product) {
  if (product.rows <= 0) return;
  if (product.depth > 0) {
    if (is_narrow(product)) return multiply_narrow(product);
    is_shallow(product) ? multiply_shallow(product) : multiply_panels(product);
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
