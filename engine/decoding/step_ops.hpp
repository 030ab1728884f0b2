#pragma once

#include "engine/ops/attention.hpp"
#include "kernels/cpu/token_choice.hpp"

// The ops that a decoding step has in addition to its model's. Each row of a step is one token of
// some sequence. A sequence's rows are consecutive, and in order of position.
namespace troupe::detail {

using kernels::Index;

/// Says where a row's sequence keeps its keys and values. The ops take a list of these as an i64
/// matrix, and write to the caches, so only a `Decoder` may feed that matrix.
struct RowCache {
  static constexpr Index columns = 3;

  std::byte* memory;
  Index capacity;  ///< In tokens.
  Index position;  ///< Of the row's own token.
};

/// One attention op's part of each cache: `[heads, capacity, key_size]`, and then the values alike.
struct CacheLayer {
  DType dtype = f32;
  Index heads = 0;
  Index key_size = 0;
  Index value_size = 0;
  Index offset = 0;  ///< The bytes that earlier layers take for each token.

  Index token_bytes() const { return heads * (key_size + value_size) * size_of(dtype); }
};

struct CachedOperands {
  Value q;  ///< `[rows, heads, size]`, as are the new keys and values.
  Value k;
  Value v;
  /// Null, or `[rows, heads or 1, keys]`. It is padded on the left, so its last column is for the
  /// row's own token.
  Value mask;
  Value caches;  ///< A `RowCache` for each row.
  Value width;   ///< A vector about as long as the longest sequence, to estimate the work by.
};

/// Adds each row's key and value to its cache, and attends to the cache up to that row. The layouts
/// and `causal` of `spec` do not matter.
Value cached_attention(const CachedOperands& in, const CacheLayer& layer,
                       const AttentionSpec& spec);
bool is_cached_attention(const Op& op);

inline constexpr Index choice_columns = sizeof(kernels::TokenChoice) / sizeof(double);

/// The i64 token that each row of the f32 matrix `logits` gives, or -1: see `choose_token`.
/// `choices` has a `kernels::TokenChoice` in each row.
Value choose_tokens(const Value& logits, const Value& choices);

}  // namespace troupe::detail
