#pragma once

#include <cstdint>
#include <limits>

#include "kernels/core/index.hpp"

// What the kernels of scaled dot-product attention are told. One call deals with one head of keys
// and values, and with the group of query heads that share it.
namespace troupe::kernels {

/// Where the vectors of some heads are. The elements of one vector are consecutive.
template <class Void>
struct Heads {
  Void* data = nullptr;
  Index head_stride = 0;
  Index time_stride = 0;
};

/// A mask of the scores. A stride is 0 along an axis that the mask is broadcast along, and
/// `key_stride` is otherwise 1.
struct AttentionMask {
  const void* data = nullptr;  ///< Null if there is no mask.
  /// Whether the elements are booleans, of which false hides a key. Otherwise they are added to the
  /// scores, and minus infinity hides a key.
  bool is_boolean = false;
  Index head_stride = 0;
  Index query_stride = 0;
  Index key_stride = 0;
  double hidden_score = -std::numeric_limits<double>::infinity();  ///< The score of a hidden key.
};

/// The queries whose result is 0 where a plain softmax would make it NaN.
enum class ZeroedRows : std::uint8_t {
  none,
  fully_masked,  ///< Those whose scores are all minus infinity.
  all,           ///< Also those with a score that is NaN or plus infinity.
};

/// `softmax(scale * q * transpose(k) + mask) * v`. A row is one query of one head of the group.
/// Row `r` is query `r / group` of head `r % group`.
struct Attention {
  Index queries = 0;
  Index keys = 0;
  Index group = 1;
  Index key_size = 0;  ///< The length of a query's vector too.
  Index value_size = 0;
  double scale = 1;
  bool causal = false;  ///< Hides from query `i` the keys after key `past + i`.
  Index past = 0;
  ZeroedRows zeroed = ZeroedRows::fully_masked;
  Heads<const void> q{};
  Heads<const void> k{};
  Heads<const void> v{};
  AttentionMask mask{};

  constexpr Index rows() const { return queries * group; }
};

/// A gradient whose `data` is null is not written.
struct AttentionGradients {
  Heads<const void> dy{};
  Heads<void> dq{};
  Heads<void> dk{};
  Heads<void> dv{};
};

struct AttentionKernels {
  /// How many rows `attend` computes together. Ranges of rows should start at multiples of it.
  Index block_rows = 1;
  /// Computes `rows` of the result. The bits of a row do not depend on the other rows, or on hidden
  /// keys whose values are finite. The scratch memory does not grow with the number of keys.
  void (*attend)(const Attention&, Range rows, const Heads<void>& y, void* scratch) = nullptr;
  Index (*scratch_bytes)(const Attention&) = nullptr;
  /// Computes the weights again, and from them all three gradients. The mask's `hidden_score`
  /// must be minus infinity. The scratch memory is linear in the number of keys.
  void (*gradient)(const Attention&, const AttentionGradients&, void* scratch) = nullptr;
  Index (*gradient_scratch_bytes)(const Attention&) = nullptr;
};

}  // namespace troupe::kernels
