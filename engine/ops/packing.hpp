#pragma once

#include "engine/ops/builtin.hpp"

// The ops that `Builtin::packer` gives. They are in plans, and never in a graph.
namespace troupe::detail {

/// Packs its operand as the `b` of a product: a matrix with the last axis as its columns or, if
/// `transposed`, as its rows.
std::shared_ptr<const Builtin> matrix_packer(bool transposed);
/// Transforms a 3x3 filter for `kernels::Winograd`.
std::shared_ptr<const Builtin> winograd_packer(Index side, bool mirrored);
/// The side that was given to `winograd_packer`, or 0 if `packer` is another packer or null.
Index winograd_side_of(const Builtin* packer);

}  // namespace troupe::detail
