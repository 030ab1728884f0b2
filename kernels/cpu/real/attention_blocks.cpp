#include "kernels/cpu/real/attention_blocks.hpp"

#include "kernels/cpu/real/transpose.hpp"

namespace troupe::kernels::real::attention {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_tile(const BlockProduct& product, const Real* a,
                                                 const Real* b, Real* c) {
  Vec sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j)
      sums[i][j] = product.accumulates ? load(c + (i * product.columns) + (j * lanes)) : Vec{};
  }
#pragma GCC unroll 2
  for (Index k = 0; k < product.depth; ++k) {
    Vec row[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) row[j] = load(b + (k * product.b_stride) + (j * lanes));
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vec factor = splat(a[(k * product.a_depth_stride) + (i * product.a_row_stride)]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) accumulate(sums[i][j], factor, row[j]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) store(c + (i * product.columns) + (j * lanes), sums[i][j]);
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

/// Computes `Vectors` vectors of every row of the product, starting at `column`.
template <int Vectors>
[[gnu::noinline]] void multiply_columns(const BlockProduct& given, Index column) {
  const BlockProduct product = given;  // The compiler knows that no store changes a copy.
  Index row = 0;
  const auto tiles_of = [&]<int Rows>() __attribute__((always_inline)) {
    for (; row + Rows <= product.rows; row += Rows) {
      multiply_tile<Rows, Vectors>(product, product.a + (row * product.a_row_stride),
                                   product.b + column,
                                   product.c + (row * product.columns) + column);
    }
  };
  if constexpr (2 * Vectors <= block_vectors) tiles_of.template operator()<8>();
  tiles_of.template operator()<4>();
  tiles_of.template operator()<3>();
  tiles_of.template operator()<2>();
  tiles_of.template operator()<1>();
}

/// Minus infinity for each of `count` booleans that is false, and otherwise 0.
[[gnu::always_inline]] inline Vec bias_of(const std::uint8_t* flags, Index count) {
#if defined(__AVX512F__)
  const __m128i bytes = _mm_maskz_loadu_epi8(static_cast<__mmask16>((1U << count) - 1), flags);
  return _mm512_maskz_mov_ps(_mm_testn_epi8_mask(bytes, bytes), splat(-infinity));
#else
#ifdef __AVX2__
  if (count == lanes) {
    const auto numbers = std::bit_cast<Mask>(_mm256_cvtepu8_epi32(_mm_loadu_si64(flags)));
    return numbers == 0 ? splat(-infinity) : Vec{};
  }
#endif
  std::array<Real, lanes> bias{};
#pragma GCC unroll 1
  for (Index i = 0; i < count; ++i) bias[i] = flags[i] == 0 ? -infinity : 0;
  return load(bias.data());
#endif
}

/// What the mask adds to the score of one key, in the row that starts at `offset`.
inline Real bias_at(const AttentionMask& mask, Index offset, Index key) {
  const Index at = offset + (key * mask.key_stride);
  if (!mask.is_boolean) return reals(mask.data)[at];
  return static_cast<const std::uint8_t*>(mask.data)[at] == 0 ? -infinity : 0;
}

/// As above, for `count` keys. The other lanes are undefined.
[[gnu::always_inline]] inline Vec bias_at(const AttentionMask& mask, Index offset, Index key,
                                          Index count) {
  if (mask.key_stride == 0) return splat(bias_at(mask, offset, 0));
  if (!mask.is_boolean) return load(reals(mask.data) + offset + key, count);
  return bias_of(static_cast<const std::uint8_t*>(mask.data) + offset + key, count);
}

inline Vec biased(Vec score, Vec bias, Real hidden_score) {
  return bias == -infinity ? splat(hidden_score) : score + bias;
}

/// Whether the mask hides all of `keys`, which fit in a vector, from every row of the block.
bool hides(const AttentionMask& mask, const RowBlock& block, Range keys) {
  Vec top = splat(-infinity);
  for (Index i = 0; i < (block.has_one_mask ? 1 : block.count); ++i)
    top = maximum(top, bias_at(mask, block.mask_offset[i], keys.begin, keys.size()));
  return across<maximum>(first_lanes(keys.size()) ? top : splat(-infinity))[0] == -infinity;
}

/// Whether the mask changes no score of the `lanes` keys from `key` on, in the row at `offset`.
bool is_neutral(const AttentionMask& mask, Index offset, Index key) {
  return across<add>(bias_at(mask, offset, key, lanes) == 0 ? Vec{} : splat(1))[0] == 0;
}

void apply_mask(const AttentionMask mask, const RowBlock& block, Range keys, Real* scores) {
  const auto apply = [width = block.width, hidden = static_cast<Real>(mask.hidden_score), scores](
                         Index key, Index row, Index /*count*/, Vec bias) {
    Real* at = scores + (key * width) + row;
    store(at, biased(load(at), bias, hidden));
  };
  if (!block.has_one_mask) {
    const auto read = [&](Index row, Index key, Index count) {
      return bias_at(mask, block.mask_offset[row], keys.begin + key, count);
    };
    transpose(block.count, keys.size(), read, apply);
    return;
  }
  for (Index key = 0; key < keys.size(); ++key) {
    const Real bias = bias_at(mask, block.mask_offset[0], keys.begin + key);
    if (bias == 0) continue;
    for (Index row = 0; row < block.width; row += lanes) apply(key, row, lanes, splat(bias));
  }
}

}  // namespace

RowBlock::RowBlock(const Attention& task, Range rows)
    : count(rows.size()), width(round_up(count, lanes)) {
  const AttentionMask& mask = task.mask;
  Index next_head = rows.begin % task.group;
  Index next_query = rows.begin / task.group;
  for (Index i = 0; i < count; ++i) {
    head[i] = next_head;
    query[i] = next_query;
    mask_offset[i] = (next_head * mask.head_stride) + (next_query * mask.query_stride);
    has_one_mask &= mask_offset[i] == mask_offset[0];
    if (++next_head == task.group) {
      next_head = 0;
      ++next_query;
    }
  }
  keys = {0, task.causal ? std::min(task.keys, task.past + query[count - 1] + 1) : task.keys};
  if (mask.data == nullptr) {
    first_masked = keys.end;
    return;
  }
  while (has_one_mask && first_masked + lanes <= keys.end &&
         is_neutral(mask, mask_offset[0], first_masked))
    first_masked += lanes;
  if (static_cast<Real>(mask.hidden_score) != -infinity) return;
  while (keys.size() > lanes && hides(mask, *this, {keys.end - lanes, keys.end})) keys.end -= lanes;
  while (keys.size() > lanes && hides(mask, *this, {keys.begin, keys.begin + lanes}))
    keys.begin += lanes;
}

void multiply(const BlockProduct& product) {
  for (Index column = 0; column < product.columns;) {
    const Index left = (product.columns - column) / lanes;
    // A tile that is one vector wide is slow, so the one before it leaves it two.
    const Index vectors =
        left == block_vectors + 1 ? left - 2 : std::min<Index>(left, block_vectors);
    switch (vectors) {
      case 1: multiply_columns<1>(product, column); break;
      case 2: multiply_columns<2>(product, column); break;
      case 3: multiply_columns<std::min(3, block_vectors)>(product, column); break;
      default: multiply_columns<block_vectors>(product, column);
    }
    column += vectors * lanes;
  }
}

void dot_products(const Heads<const void>& head, Range range, Index size, const Real* columns,
                  Index width, Real* to) {
  multiply({.rows = range.size(),
            .columns = width,
            .depth = size,
            .a = reals(head.data) + (range.begin * head.time_stride),
            .a_row_stride = head.time_stride,
            .a_depth_stride = 1,
            .b = columns,
            .b_stride = width,
            .c = to});
}

void add_weighted(const Heads<const void>& head, Range range, Index size, const Real* weights,
                  Index width, Real* sums) {
  multiply({.rows = size,
            .columns = width,
            .depth = range.size(),
            .a = reals(head.data) + (range.begin * head.time_stride),
            .a_row_stride = 1,
            .a_depth_stride = head.time_stride,
            .b = weights,
            .b_stride = width,
            .c = sums,
            .accumulates = true});
}

void read_as_columns(const RowBlock& block, const Heads<const void>& from, Index size, Real factor,
                     Real* to) {
  std::array<const Real*, block_rows> rows;
  for (Index i = 0; i < block.count; ++i) rows[i] = block.in(from, i);
  transpose(
      block.count, size,
      [&](Index row, Index at, Index count) { return load(rows[row] + at, count); },
      [=, width = block.width](Index at, Index row, Index /*count*/, Vec column) {
        store(to + (at * width) + row, column * factor);
      });
}

void write_columns(const RowBlock& block, const Real* from, Index size, const Heads<void>& to) {
  std::array<Real*, block_rows> rows;
  for (Index i = 0; i < block.count; ++i) rows[i] = block.in(to, i);
  transpose(
      size, block.count,
      [=, width = block.width](Index at, Index row, Index /*count*/) {
        return load(from + (at * width) + row);
      },
      [&](Index row, Index at, Index count, Vec part) { store(rows[row] + at, part, count); });
}

void read_as_rows(const RowBlock& block, const Heads<const void>& from, Index size, Real factor,
                  Real* to) {
  for (Index i = 0; i < block.count; ++i, to += round_up(size, lanes)) {
    const Real* row = block.in(from, i);
    for_each_vector(size,
                    [=](Index at, Index count) { store(to + at, load(row + at, count) * factor); });
  }
}

void mask_columns(const Attention& task, const RowBlock& block, Range keys, Real* scores) {
  if (keys.end > block.first_masked) apply_mask(task.mask, block, keys, scores);
  if (!task.causal) return;
  Index earlier = 0;  // How many of the rows come before `key`.
  for (Index key = std::max(keys.begin, task.past + block.query[0] + 1); key < keys.end; ++key) {
    while (earlier < block.count && task.past + block.query[earlier] < key) ++earlier;
    Real* row = scores + ((key - keys.begin) * block.width);
    for_each_vector(earlier, [=](Index at, Index count) {
      store(row + at, first_lanes(count) ? splat(-infinity) : load(row + at));
    });
  }
}

void mask_row(const Attention& task, const RowBlock& block, Index i, Range keys, Real* scores) {
  if (keys.end > block.first_masked) {
    for_each_vector(keys.size(), [&](Index at, Index count) {
      const Vec bias = bias_at(task.mask, block.mask_offset[i], keys.begin + at, count);
      store(scores + at,
            biased(load(scores + at), bias, static_cast<Real>(task.mask.hidden_score)));
    });
  }
  const Index end =
      task.causal ? std::clamp(task.past + block.query[i] + 1, keys.begin, keys.end) : keys.end;
  std::fill(scores + (end - keys.begin), scores + round_up(keys.size(), lanes), -infinity);
}

}  // namespace troupe::kernels::real::attention
