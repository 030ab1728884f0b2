#pragma once

#include "kernels/cpu/real/simd.hpp"

// The members of `Arithmetic`, which documents them.
namespace troupe::kernels::real {

UnaryKernel unary(Unary kind);
BinaryKernel binary(Binary kind);
ReduceKernel reduce(Reducer kind);
void multiply(const Product& product);
void multiply_depthwise(const Product& product);
void softmax(const void* x, void* y, Index rows, Index length, bool logarithm);
void max_pool(const Pooling& pooling, const void* x, void* y);
void max_pool_gradient(const Pooling& pooling, const void* x, const void* y, const void* dy,
                       void* dx);
void average_pool(const Pooling& pooling, const void* x, void* y);
void average_pool_gradient(const Pooling& pooling, const void* dy, void* dx);
void descend(const Descent& descent, const DescentState& state, const void* gradient, Range range);

}  // namespace troupe::kernels::real
