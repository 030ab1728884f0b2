#pragma once

#include <troupe/graph.hpp>

/// Initializers for variables. The random initializers need a floating-point type.
namespace troupe::init {

Initializer constant(Scalar value);
Initializer uniform(double low, double high);
Initializer normal(double mean, double deviation);

/// Uniform, scaled by the fan in and out of weights shaped `[..., inputs, outputs]`.
Initializer glorot_uniform();
/// Normal, scaled by the fan in of weights shaped `[..., inputs, outputs]`.
Initializer he_normal();

/// Random orthogonal weights (Saxe et al., 2014). The weights are seen as a matrix whose columns
/// are the last axis. Its columns are orthogonal and of length `gain`, or its rows are, if it has
/// more columns than rows.
Initializer orthogonal(double gain = 1);

}  // namespace troupe::init
