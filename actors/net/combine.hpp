#pragma once

#include <span>

#include <troupe/reduce_op.hpp>
#include <troupe/tensor.hpp>

#include "actors/net/message.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

/// Fills `total` from the tensor of each rank, in the order of `sum_in_pairs`. Parts that have a
/// number are weighted by their share of all of those.
void combine(std::span<const Payload> parts, ReduceOp reduction, kernels::Isa isa,
             const Tensor& total);

}  // namespace troupe::detail
