#pragma once

#include "engine/ops/attention.hpp"
#include "engine/ops/builtin.hpp"

// The CPU kernels of attention, which find each head in the operands and divide the heads among
// threads.
namespace troupe::detail {

Kernel attention_kernel(const KernelSetup& setup, const AttentionSpec& spec);
/// The last operand is the gradient of the result, and the results are the gradients of `q`, `k`
/// and `v`. None of those three may be broadcast along a batch axis.
Kernel attention_gradient_kernel(const KernelSetup& setup, const AttentionSpec& spec);

}  // namespace troupe::detail
