#pragma once

#include <troupe/graph.hpp>

/// @file
/// Operands broadcast as in NumPy, and must have the same element type. Integers wrap around.
namespace troupe {

/// @name For any numeric type
/// @{
Value operator-(const Arg& x);
Value abs(const Arg& x);
Value sign(const Arg& x);
Value square(const Arg& x);
Value relu(const Arg& x);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
/// Integers round toward zero, and fail the run when divided by zero.
Value operator/(const Operand& a, const Operand& b);
/// Gives NaN if either operand is NaN. On booleans it is "or".
Value maximum(const Operand& a, const Operand& b);
/// Gives NaN if either operand is NaN. On booleans it is "and".
Value minimum(const Operand& a, const Operand& b);
Value clip(const Arg& x, const Operand& low, const Operand& high);
/// @}

/// @name For floating point
/// @{
Value exp(const Arg& x);
Value expm1(const Arg& x);
Value log(const Arg& x);
Value log1p(const Arg& x);
Value sqrt(const Arg& x);
/// `1 / sqrt(x)`.
Value rsqrt(const Arg& x);
Value reciprocal(const Arg& x);
Value sin(const Arg& x);
Value cos(const Arg& x);
Value tanh(const Arg& x);
Value erf(const Arg& x);
/// It takes integers too. Their powers are exact and wrap around, and a negative exponent gives the
/// quotient, rounded toward zero.
Value pow(const Operand& base, const Operand& exponent);
Value sigmoid(const Arg& x);
/// `log(1 + exp(x))`.
Value softplus(const Arg& x);
/// `x * sigmoid(x)`.
Value silu(const Arg& x);
/// `x` where it is positive, else `alpha * x`.
Value leaky_relu(const Arg& x, double alpha = 0.01);
/// `x` where it is positive, else `alpha * expm1(x)`.
Value elu(const Arg& x, double alpha = 1);
/// `x * (1 + erf(x / sqrt(2))) / 2`.
Value gelu(const Arg& x);
/// The approximation of `gelu` that uses tanh.
Value gelu_tanh(const Arg& x);
/// @}

/// @name Comparisons, which give booleans
/// @{
Value less(const Operand& a, const Operand& b);
Value less_equal(const Operand& a, const Operand& b);
Value greater(const Operand& a, const Operand& b);
Value greater_equal(const Operand& a, const Operand& b);
Value equal(const Operand& a, const Operand& b);
Value not_equal(const Operand& a, const Operand& b);
/// @}

/// `a` where the boolean `condition` holds, else `b`. If both are plain numbers, the result is f32.
Value where(const Arg& condition, const Operand& a, const Operand& b);

/// Floating point goes to integers by rounding toward zero and saturating, with NaN as 0.
/// Integers wrap around. A result in floating point is the nearest value, with ties to even.
Value cast(const Arg& x, DType dtype);

}  // namespace troupe
