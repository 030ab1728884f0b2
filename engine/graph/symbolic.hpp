#pragma once

#include <optional>
#include <span>
#include <vector>

#include <troupe/op.hpp>

#include "engine/graph/symbols.hpp"

namespace troupe::detail {

/// What is known of a value before a run: its type, with an expression for each open dimension,
/// such as `f32[batch, past + n, 64]`. A model computes shapes in small integer tensors, so the
/// elements of those are followed too.
struct Symbolic {
  static constexpr Index most_elements = 64;

  DType dtype = f32;
  std::vector<Dim> shape{};
  /// In row-major order. A boolean is 0 or 1, and single elements may be unknown.
  std::optional<std::vector<Dim>> elements{};

  int rank() const { return static_cast<int>(shape.size()); }
  /// The product of the axes `[begin, end)`.
  Dim size(int begin, int end) const;
  Dim size() const { return size(0, rank()); }
  /// With `any_dim` for each dimension that is not a number.
  TensorType type() const;
  /// The value itself, if all its elements are numbers, and otherwise null.
  Tensor constant() const;
};

using SymbolicOperands = std::span<const Symbolic>;

/// Whether the elements of a value of this type are followed.
bool has_followed_elements(const TensorType& type);
/// Its open dimensions are unknown.
Symbolic symbolic_of(const TensorType& type);
Symbolic symbolic_of(const Tensor& constant);
/// As `f32[batch, past + n, 64]`.
std::string to_string(const Symbolic& value);

/// The results of `op`, checked by its `infer`. Each dimension that the op's rules leave unknown
/// becomes a new symbol.
std::vector<Symbolic> infer_symbolic(const Op& op, SymbolicOperands in, Symbols& symbols);

}  // namespace troupe::detail
