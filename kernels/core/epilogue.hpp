#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/bytes.hpp"

namespace troupe::kernels {

using UnaryKernel = void (*)(const void* x, void* y, Index count);

/// Elementwise work on a matrix of results, done while they are still in registers. It gives the
/// bits that kernels of their own would. Floating point only.
struct Epilogue {
  enum class Kind : std::uint8_t {
    relu,
    // With an operand that has one value for each column.
    add_columns,
    subtract_columns,
    multiply_columns,
    // With an operand that is laid out like the results. `Binary` describes the gates.
    add,
    relu_gate,
    tanh_gate
  };
  struct PostOp {
    Kind kind = Kind::relu;
    const void* operand = nullptr;
  };
  static constexpr int most_post_ops = 6;  // A bias, a batch norm, a residual and a ReLU.

  /// For the part of the results that starts that far into a row, and into the whole.
  Epilogue from(Index column_bytes, Index element_bytes) const {
    Epilogue part = *this;
    for (int i = 0; i < count; ++i) {
      PostOp& post_op = part.post_ops[i];
      if (post_op.kind == Kind::relu) continue;
      post_op.operand =
          advance(post_op.operand, post_op.kind < Kind::add ? column_bytes : element_bytes);
    }
    return part;
  }

  std::array<PostOp, most_post_ops> post_ops{};
  int count = 0;
  UnaryKernel map = nullptr;  ///< Comes last, from the nearest cache.
};

}  // namespace troupe::kernels
