#pragma once

#include <span>

#include <troupe/reduce_op.hpp>
#include <troupe/tensor.hpp>

#include "actors/net/message.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

/// Reduces the ranks' tensors into `total`. `parts` has one payload for each rank, and they are
/// combined pairwise, in the order of `sum_in_pairs`. If the payloads carry numbers of rows, each
/// tensor is weighted by its share of all the rows.
void combine(std::span<const Payload> parts, ReduceOp reduction, kernels::Isa isa,
             const Tensor& total);

}  // namespace troupe::detail
