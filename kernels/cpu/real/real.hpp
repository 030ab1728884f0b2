#pragma once

#include "kernels/cpu/real/simd.hpp"

// The members of `Arithmetic`, which documents them.
namespace troupe::kernels::real {

UnaryKernel unary(Unary kind);
BinaryKernel binary(Binary kind);
ReduceKernel reduce(Reducer kind);
UnaryKernel cast(DType from, DType to);
void multiply(const Product& product);
void pack(const Product& product, void* packed);
void multiply_depthwise(const Product& product);
void multiply_weights(const WeightProduct& product);
void transform_input(const TileBlock& block, const void* images, void* planes);
void transform_filter(const FilterBlock& block, const void* filter, void* planes);
void transform_output(const TileBlock& block, const void* planes, void* images,
                      const Epilogue& epilogue);
void transform_output_gradient(const TileBlock& block, const void* images, void* planes);
void transform_filter_gradient(const FilterBlock& block, const void* planes, Index plane_stride,
                               void* filter);
void softmax(const void* x, void* y, Index rows, Index length, bool logarithm);
void normalize(const Normalization& norm, Range rows, void* y);
void normalize_gradient(const Normalization& norm, Range rows,
                        const NormalizationGradients& gradients);
void rotate(const void* x, const void* cos, const void* sin, void* y, Index length);
void max_pool(const Pooling& pooling, const void* x, void* y);
void max_pool_choices(const Pooling& pooling, const void* x, void* choices);
void max_pool_gradient(const Pooling& pooling, const void* choices, const void* dy,
                       const void* gate, void* dx);
void average_pool(const Pooling& pooling, const void* x, void* y);
void average_pool_gradient(const Pooling& pooling, const void* dy, void* dx);
void recur(const Recurrence& pass, const ForwardSequences& sequences);
void recur_gradient(const Recurrence& pass, const BackwardSequences& sequences);
void apply_optimizer(const OptimizerStep& step, const OptimizerState& state, const void* gradient,
                     Range range);

}  // namespace troupe::kernels::real
