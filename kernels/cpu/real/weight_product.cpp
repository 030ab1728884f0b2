#include <array>
#include <cstdint>
#include <utility>

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "kernels/core/weights.hpp"
#include "kernels/cpu/real/apply_epilogue.hpp"
#include "kernels/cpu/real/panels.hpp"
#include "kernels/cpu/real/real.hpp"

// The product of f32 with weights of a narrow type, which are read once, in their stored size. With
// few rows, each weight is widened in a register and used at once. With more, a block of weights is
// widened into the L1 cache for the f32 product. Either way, the result has the bits that the f32
// product gives with the widened weights.
namespace troupe::kernels::real {
namespace {

using Bits [[gnu::vector_size(vector_bytes)]] = std::uint32_t;

constexpr int few_vectors = 4;
constexpr int most_few_rows = vector_bytes == 64 ? 4 : 2;

template <class T>
Bits load_widened(const std::byte* from) {
  using Narrow [[gnu::vector_size(lanes * sizeof(T))]] = T;
  Narrow narrow;
  std::memcpy(&narrow, from, sizeof narrow);
  return __builtin_convertvector(narrow, Bits);
}

Vec load_f16(const std::byte* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(reinterpret_cast<const std::uint8_t*>(from))));
#else
  const Bits half = load_widened<std::uint16_t>(from);
  const Bits size = half & 0x7fff;
  const Bits normal = (size << 13) + (size >= 0x7c00 ? Bits{} + (224 << 23) : Bits{} + (112 << 23));
  // 0.5 has the place value 2^-24 in its last bit, as a denormal f16 does.
  const Bits denormal = Bits(Vec(size | 0x3f000000) - 0.5F);
  return Vec((size < 0x400 ? denormal : normal) | ((half ^ size) << 16));
#endif
}

/// 2^23 plus a small integer, whose bits need no conversion.
Vec shifted(Bits level) { return Vec(level | 0x4b000000); }

/// Calls `use(k, j, weights)` for each step `k` in `depth`, in order, and for each vector `j` of
/// the columns from `first`. `depth` starts at a line. Vectors past the last column repeat the last
/// panel's.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <WeightFormat Format, int Vectors, class Use>
[[gnu::always_inline]] inline void for_each_weight(const WeightProduct& product, Index first,
                                                   Range depth, Use use) {
  constexpr Index per_line = steps_per_line(Format);
  const WeightPanels& layout = product.layout;
  const Index panel_bytes = layout.panel_bytes();
  const std::byte* panels[Vectors];
  for (int j = 0; j < Vectors; ++j) {
    const Index panel = std::min(first + (j * lanes), layout.columns - 1) / panel_columns;
    panels[j] = product.b + (panel * panel_bytes);
  }
  const auto part = [&](int j, Index offset, Index lane_bytes) {
    return panels[j] + offset + ((first + (j * lanes)) % panel_columns * lane_bytes);
  };
  // The next columns' weights are fetched while these are used.
  const Index ahead = ceil_div(Vectors * lanes, panel_columns) * panel_bytes;
  const auto fetch = [&](Index offset) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; j += panel_columns / lanes) {
      const auto address = reinterpret_cast<std::uintptr_t>(panels[j]) + offset + ahead;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the weights.
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    }
  };
  Index block = depth.begin / layout.block;
  const Index block_bytes = layout.block_bytes();
  Index start = layout.block_offset(block);
  for (Index k = depth.begin; k < depth.end; ++block, start += block_bytes) {
    Vec scales[Vectors];
    Vec zeros[Vectors];
    Index line = start + ((k - (block * layout.block)) / per_line * weight_line_bytes);
    if constexpr (is_scaled(Format)) {
      fetch(start);
      line += weight_line_bytes;
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        scales[j] = load(reals(part(j, start, 4)));
        zeros[j] = shifted(load_widened<std::uint8_t>(part(j, layout.zeros_offset(block), 1)));
      }
    }
    const auto step = [&](Index i) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        if constexpr (is_scaled(Format)) {
          const auto shift = static_cast<std::uint32_t>((8 * (i % 4)) + (4 * (i / 4)));
          const Bits levels = load_widened<std::uint32_t>(part(j, line, 4)) >> shift;
          const Vec level = shifted(levels & (Format == WeightFormat::bits4 ? 15 : 255));
          use(k + i, j, (level - zeros[j]) * scales[j]);
        } else {
          const std::byte* from = part(j, line + (i * weight_line_bytes / 2), 2);
          use(k + i, j,
              Format == WeightFormat::f16 ? load_f16(from)
                                          : Vec(load_widened<std::uint16_t>(from) << 16));
        }
      }
    };
    const Index end = std::min(depth.end, (block + 1) * layout.block);
    for (; k + per_line <= end; k += per_line, line += weight_line_bytes) {
      fetch(line);
#pragma GCC unroll 8
      for (Index i = 0; i < per_line; ++i) step(i);
    }
#pragma GCC unroll 1
    for (Index i = 0; i < end - k; ++i) step(i);
    k = end;
  }
}

template <WeightFormat Format, int Rows>
void multiply_few(const WeightProduct& product) {
  const Index depth = product.layout.depth;
  const Range columns = product.columns;
  const Real* const a = product.a + (product.rows.begin * depth);
  for (Index first = columns.begin; first < columns.end; first += few_vectors * lanes) {
    Vec sums[Rows][few_vectors]{};
    for_each_weight<Format, few_vectors>(product, first, {0, depth}, [&](Index k, int j, Vec b) {
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) accumulate(sums[i][j], splat(a[(i * depth) + k]), b);
    });
    apply_epilogue(&product.epilogue, product.c, [&](auto visit) {
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
        for (int j = 0; j < few_vectors; ++j) {
          const Index at = first + (j * lanes);
          if (at >= columns.end) continue;
          visit(sums[i][j], (product.rows.begin + i) * product.layout.columns, at,
                columns.end - at);
        }
      }
    });
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

template <WeightFormat Format>
void multiply_many(const WeightProduct& product) {
  constexpr Index deepest = 128;
  constexpr Index bytes = sizeof(Real);
  alignas(line_bytes) std::array<Real, deepest * panel_width> room;
  const WeightPanels& layout = product.layout;
  for (Index first = product.columns.begin; first < product.columns.end; first += panel_width) {
    const Index corner = (product.rows.begin * layout.columns) + first;
    Product part{.rows = product.rows.size(),
                 .columns = std::min(panel_width, product.columns.end - first),
                 .a_rows = {.stride = layout.depth},
                 .a_depth = {.stride = 1},
                 .b = room.data(),
                 .b_depth_stride = panel_width,
                 .c = product.c + corner,
                 .c_row_stride = layout.columns};
    for (Index k = 0; k < layout.depth; k += deepest) {
      part.depth = std::min(deepest, layout.depth - k);
      for_each_weight<Format, panel_vectors>(
          product, first, {k, k + part.depth}, [&, to = room.data()](Index step, int j, Vec b) {
            store(to + ((step - k) * panel_width) + (j * lanes), b);
          });
      part.a = product.a + (product.rows.begin * layout.depth) + k;
      part.accumulate = k > 0;
      if (k + part.depth == layout.depth) {
        part.epilogue = product.epilogue.from(first * bytes, corner * bytes);
        part.epilogue.map = nullptr;
      }
      multiply_panels(part);
    }
  }
}

template <WeightFormat Format>
void multiply_format(const WeightProduct& product) {
  static constexpr auto few = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_few<Format, I + 1>...};
  }(std::make_integer_sequence<int, most_few_rows>{});
  const Index rows = product.rows.size();
  rows <= most_few_rows ? few[rows - 1](product) : multiply_many<Format>(product);
}

}  // namespace

void multiply_weights(const WeightProduct& product) {
  if (product.rows.size() == 0) return;
  switch (product.layout.format) {
    case WeightFormat::f16: multiply_format<WeightFormat::f16>(product); break;
    case WeightFormat::bf16: multiply_format<WeightFormat::bf16>(product); break;
    case WeightFormat::bits8: multiply_format<WeightFormat::bits8>(product); break;
    case WeightFormat::bits4: multiply_format<WeightFormat::bits4>(product); break;
  }
  const Index stride = product.layout.columns;
  map_block(product.epilogue, product.c + (product.rows.begin * stride) + product.columns.begin,
            product.rows.size(), product.columns.size(), stride);
}

}  // namespace troupe::kernels::real
