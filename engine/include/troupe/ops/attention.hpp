#pragma once

#include <cstdint>
#include <optional>

#include <troupe/graph.hpp>

namespace troupe {

/// The order of the last three axes of attention's operands and result. Both are equally fast.
enum class HeadLayout : std::uint8_t {
  heads_first,  ///< `[..., heads, time, size]`.
  time_first,   ///< `[..., time, heads, size]`, which is a reshape of a dense layer's result.
};

struct AttentionOptions {
  /// Null, or a value that broadcasts to `[..., heads, queries, keys]` in either layout. A boolean
  /// mask is true where the query may see the key. Any other mask is added to the scores.
  Value mask{};
  /// Lets query `i` see only keys 0 to `i`, as well as applying `mask`. Queries that follow a cache
  /// of earlier keys need a mask instead.
  bool causal = false;
  std::optional<double> scale{};  ///< By default, `1 / sqrt(size)`.
  HeadLayout layout = HeadLayout::heads_first;
};

/// `softmax(scale * q * transpose(k) + mask) * v` for each head, as PyTorch's
/// `scaled_dot_product_attention`. On the CPU it never holds the whole matrix of scores.
///
/// The operands have at least three axes, and their leading axes broadcast. `k` and `v` may have
/// fewer heads than `q`: each of their heads then serves a group of consecutive heads of `q`. The
/// result has the heads and the time of `q`, and the size of `v`.
///
/// A query that may see no key gives zeros. Masked elements of `k` and `v` must be finite.
Value attention(const Arg& q, const Arg& k, const Arg& v, const AttentionOptions& options = {});

}  // namespace troupe
