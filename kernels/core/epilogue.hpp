#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/bytes.hpp"

namespace troupe::kernels {

using UnaryKernel = void (*)(const void* x, void* y, Index count);

/// Elementwise ops that a kernel applies to its matrix of results while they are still in
/// registers, such as a bias and a ReLU. The results have the same bits as separate kernels would
/// give. It is for floating point only.
struct Epilogue {
  enum class Kind : std::uint8_t {
    relu,
    // These take an operand that has one value for each column.
    add_columns,
    subtract_columns,
    multiply_columns,
    // These take an operand that is laid out like the results. `Binary` describes the gates.
    add,
    relu_gate,
    tanh_gate
  };
  /// Whether the op's operand is laid out like the results.
  static constexpr bool has_full_operand(Kind kind) { return kind >= Kind::add; }

  struct PostOp {
    Kind kind = Kind::relu;
    const void* operand = nullptr;
  };
  // Enough for a bias, a batch norm (three), a residual and a ReLU.
  static constexpr int most_post_ops = 6;

  /// The epilogue for a block of the results. The block starts `column_bytes` into a row, and
  /// `element_bytes` into the whole matrix.
  Epilogue from(Index column_bytes, Index element_bytes) const {
    Epilogue part = *this;
    for (int i = 0; i < count; ++i) {
      PostOp& post_op = part.post_ops[i];
      if (post_op.kind == Kind::relu) continue;
      post_op.operand =
          advance(post_op.operand, has_full_operand(post_op.kind) ? element_bytes : column_bytes);
    }
    return part;
  }

  std::array<PostOp, most_post_ops> post_ops{};
  int count = 0;
  /// Applied last, to stored results that are still in the cache.
  UnaryKernel map = nullptr;
};

}  // namespace troupe::kernels
