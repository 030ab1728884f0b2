#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <numbers>
#include <utility>

#include "kernels/core/attention.hpp"
#include "kernels/cpu/real/simd.hpp"

// What the forward and backward kernels of attention share. Both take a block of rows at a time,
// and hold its scores transposed, with one row in each lane of a vector. The softmax then needs no
// sums across lanes, and keys and values are read where they lie, one element at a time.
namespace troupe::kernels::real::attention {

/// The widest register tile, in vectors. Four rows of it fill most of the registers.
inline constexpr int block_vectors = vector_registers == 32 ? 4 : (has_fma ? 3 : 2);
inline constexpr Index block_rows = block_vectors * lanes;
/// The scores of this many keys and one block of rows stay in the L1 cache.
inline constexpr Index block_keys = vector_bytes == 64 ? 64 : 96;
/// Maxima start from this, and not from minus infinity, so that subtracting one never gives NaN.
inline constexpr Real lowest = std::numeric_limits<Real>::lowest();

// The members of `AttentionKernels`, which documents them.
void attend(const Attention& task, Range rows, const Heads<void>& y, void* scratch);
Index scratch_bytes(const Attention& task);
void gradient(const Attention& task, const AttentionGradients& gradients, void* memory);
Index gradient_scratch_bytes(const Attention& task);

/// Up to `block_rows` consecutive rows.
struct RowBlock {
  RowBlock(const Attention& task, Range rows);

  /// The vector of row `i` of the block.
  template <class Void>
  auto* in(const Heads<Void>& heads, Index i) const {
    return reals(heads.data) + (head[i] * heads.head_stride) + (query[i] * heads.time_stride);
  }

  Index count;
  Index width;  ///< `count`, rounded up to whole vectors.
  std::array<Index, block_rows> head;
  std::array<Index, block_rows> query;
  std::array<Index, block_rows> mask_offset;
  bool has_one_mask = true;  ///< Whether all rows have the same `mask_offset`.
  Range keys;                ///< The keys outside this range have no weight in any of the rows.
  Index first_masked = 0;    ///< The mask changes no score of an earlier key.
};

/// Calls `visit(block)` for the blocks that make up `rows`.
template <class Visit>
void for_each_block(const Attention& task, Range rows, Visit visit) {
  // A causal block computes a triangle of hidden scores, which is much of a short sequence's work.
  const bool is_narrow = task.causal && task.keys <= 256 && block_rows == 64;
  const Index step = is_narrow ? block_rows / 2 : block_rows;
  for (Index at = rows.begin; at < rows.end; at += step)
    visit(RowBlock(task, {at, std::min(at + step, rows.end)}));
}

/// Calls `visit(range)` for the blocks that make up `keys`. They end at multiples of `block_keys`,
/// so that skipping hidden keys changes no rounding.
template <class Visit>
void for_each_key_block(Range keys, Visit visit) {
  for (Index at = keys.begin; at < keys.end;) {
    const Index end = std::min(keys.end, round_up(at + 1, block_keys));
    visit(Range{at, end});
    at = end;
  }
}

/// Hands out consecutive parts of scratch memory, each of whole vectors.
class Scratch {
 public:
  explicit Scratch(void* memory) : next_(reals(memory)) {}
  Real* take(Index count) { return std::exchange(next_, next_ + round_up(count, lanes)); }

 private:
  Real* next_;
};

/// `c = a * b`, or `c += a * b`. The rows of `b` and `c` consist of whole vectors. Each element is
/// one chain of multiply-adds, in order of depth.
struct BlockProduct {
  Index rows;
  Index columns;
  Index depth;
  const Real* a;
  Index a_row_stride;
  Index a_depth_stride;
  const Real* b;
  Index b_stride;
  Real* c;  ///< Its rows are `columns` apart.
  bool accumulates = false;
};

void multiply(const BlockProduct& product);

/// Sets row `i` of `to` to the dot products of the vector `range.begin + i` of `head` with each of
/// the `width` columns of `columns`, which has `size` rows.
void dot_products(const Heads<const void>& head, Range range, Index size, const Real* columns,
                  Index width, Real* to);
/// Adds the vectors `range` of `head` into each of the `width` columns of `sums`, with the weights
/// in that column of `weights`.
void add_weighted(const Heads<const void>& head, Range range, Index size, const Real* weights,
                  Index width, Real* sums);

/// Copies the block's vectors, times `factor`, to the columns of `to`, which has `size` rows of
/// `block.width` elements.
void read_as_columns(const RowBlock& block, const Heads<const void>& from, Index size, Real factor,
                     Real* to);
/// The reverse of `read_as_columns`, without a factor.
void write_columns(const RowBlock& block, const Real* from, Index size, const Heads<void>& to);
/// Copies the block's vectors, times `factor`, to rows that are padded to whole vectors.
void read_as_rows(const RowBlock& block, const Heads<const void>& from, Index size, Real factor,
                  Real* to);

/// Applies the mask and causality to `scores`, which has a row of `block.width` for each key.
void mask_columns(const Attention& task, const RowBlock& block, Range keys, Real* scores);
/// As `mask_columns`, for the consecutive scores of row `i` of the block. It also hides the rest of
/// the last vector.
void mask_row(const Attention& task, const RowBlock& block, Index i, Range keys, Real* scores);

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
/// How many vectors the loops below work on at once, to hide the latency of each step.
inline constexpr int chains = 4;

/// The largest of `top` and of `count` vectors that are `stride` elements apart.
inline Vec largest(Vec top, const Real* x, Index count, Index stride) {
  Vec tops[chains] = {top, top, top, top};
  for (; count >= chains; count -= chains, x += chains * stride) {
#pragma GCC unroll 4
    for (int i = 0; i < chains; ++i) tops[i] = larger(tops[i], load(x + (i * stride)));
  }
#pragma GCC unroll 1
  for (Index i = 0; i < count; ++i) top = larger(top, load(x + (i * stride)));
  return larger(larger(larger(top, tops[0]), tops[1]), larger(tops[2], tops[3]));
}

/// Replaces each `x <= 0` with `exp(x)`, within 2e-7. It is exact at 0 and at minus infinity, and
/// keeps NaN. It is faster than `exp`, which must also cope with large results.
template <int N>
[[gnu::always_inline]] inline void exponentiate(Vec (&x)[N]) {
  const auto each = [](auto step) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) step(i);
  };
  if constexpr (std::same_as<Real, float>) {
    // The result is 2^whole * 2^fraction, with a minimax polynomial for the second factor.
    each([&](int i) { x[i] *= std::numbers::log2e_v<Real>; });
    Vec fraction[N];
    Vec power[N];
#ifdef __AVX512F__
    each([&](int i) { fraction[i] = _mm512_reduce_ps(x[i], _MM_FROUND_TO_NEAREST_INT); });
#else
    // Adding `shifter` rounds to an integer, and leaves the exponent field in the lowest bits.
    constexpr Real shifter = 0x1.8p23F + 127;
    each([&](int i) {
      const Vec clamped = larger(x[i], splat(-127));
      x[i] = clamped + shifter;
      fraction[i] = clamped - (x[i] - shifter);
    });
#endif
    each([&](int i) { power[i] = splat(0.00132647273F); });
    // NOLINTNEXTLINE(modernize-use-std-numbers): the fitted coefficient is not quite log(2).
    for (const Real term : {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F})
      each([&](int i) { power[i] = multiply_add(power[i], fraction[i], splat(term)); });
#ifdef __AVX512F__
    each([&](int i) { x[i] = _mm512_scalef_ps(power[i], x[i] - fraction[i]); });
#else
    using Bits [[gnu::vector_size(vector_bytes)]] = std::uint32_t;
    each([&](int i) { x[i] = power[i] * std::bit_cast<Vec>(std::bit_cast<Bits>(x[i]) << 23); });
#endif
  } else {
    each([&](int i) {
      for (Index lane = 0; lane < lanes; ++lane) x[i][lane] = std::exp(x[i][lane]);
    });
  }
}

inline Vec weight_of(Vec x) {
  Vec one[1] = {x};
  exponentiate(one);
  return one[0];
}

/// Replaces `count` vectors of scores, which are `stride` elements apart, with `exp(score - top)`.
/// It calls `visit(offset, weight)` for each, in order.
template <class Visit>
[[gnu::always_inline]] inline void to_weights(Real* scores, Index count, Index stride, Vec top,
                                              Visit visit) {
  Index at = 0;
  const auto in_groups_of = [&]<int N>() __attribute__((always_inline)) {
    for (; count >= N; count -= N) {
      Vec x[N];
#pragma GCC unroll 4
      for (int i = 0; i < N; ++i) x[i] = load(scores + at + (i * stride)) - top;
      exponentiate(x);
#pragma GCC unroll 4
      for (int i = 0; i < N; ++i, at += stride) {
        store(scores + at, x[i]);
        visit(at, x[i]);
      }
    }
  };
  in_groups_of.template operator()<chains>();
  in_groups_of.template operator()<1>();
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace troupe::kernels::real::attention
