#pragma once

#include "engine/ops/builtin.hpp"

// The ops that `Builtin::packer` gives. They are in plans, and never in a graph.
namespace troupe::detail {

/// Packs its operand as the `b` of a product: a matrix with the last axis as its columns or, if
/// `transposed`, as its rows.
std::shared_ptr<const Builtin> matrix_packer(bool transposed);
/// Transforms a 3x3 filter for `kernels::Winograd`.
std::shared_ptr<const Builtin> winograd_packer(Index side, bool mirrored);

}  // namespace troupe::detail
