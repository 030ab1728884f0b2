#pragma once

#include <cmath>

#include "kernels/core/gelu.hpp"
#include "kernels/core/scalar.hpp"
#include "kernels/device/kernel.hpp"

namespace troupe::kernels::device {

template <class T>
concept Number = Element<T> && !std::same_as<T, bool> && !Half<T>;

template <class T>
constexpr const T* input(const Arguments& arguments, int index) {
  return static_cast<const T*>(arguments.in[index].data);
}

template <class T>
constexpr T* output(const Arguments& arguments) {
  return static_cast<T*>(arguments.out.data);
}

/// Reports `value` as an operand that the kernel cannot take. Threads of one kernel may race here,
/// which is harmless, since any of their values is a valid report.
constexpr void refuse(const Arguments& arguments, Index value) {
  if (arguments.refusal->tag == 0) *arguments.refusal = {arguments.tag, value};
}

template <class T>
constexpr bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression): only NaN differs from itself.
}

/// Whether `x` replaces `top` as the maximum so far. NaN counts as greater than any number, and the
/// first of equal values is kept.
template <class T>
constexpr bool beats(T x, T top) {
  return !is_nan(top) && (x > top || is_nan(x));
}

template <Number T>
constexpr T relu(T x) {
  return x > 0 || is_nan(x) ? x : T{0};
}

template <std::floating_point T>
TROUPE_HOST_DEVICE T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

/// The cumulative distribution function of the standard normal distribution.
template <std::floating_point T>
TROUPE_HOST_DEVICE T normal_cdf(T x) {
  return (1 + std::erf(static_cast<T>(gelu_erf_scale) * x)) / 2;
}

/// The derivative of `x * sigmoid(u)`, where `du` is the derivative of `u`.
template <std::floating_point T>
TROUPE_HOST_DEVICE T times_sigmoid_derivative(T x, T u, T du) {
  const T s = sigmoid(u);
  return s + (x * s * (1 - s) * du);
}

template <std::floating_point T>
TROUPE_HOST_DEVICE T apply(Unary function, T x) {
  constexpr auto linear = static_cast<T>(gelu_linear);
  constexpr auto cubic = static_cast<T>(gelu_cubic);
  switch (function) {
    case Unary::neg: return -x;
    case Unary::abs: return std::fabs(x);
    case Unary::sign: return x > 0 ? T{1} : (x < 0 ? T{-1} : x);
    case Unary::square: return x * x;
    case Unary::relu: return relu(x);
    case Unary::exp: return std::exp(x);
    case Unary::expm1: return std::expm1(x);
    case Unary::log: return std::log(x);
    case Unary::log1p: return std::log1p(x);
    case Unary::sqrt: return std::sqrt(x);
    case Unary::rsqrt: return 1 / std::sqrt(x);
    case Unary::reciprocal: return 1 / x;
    case Unary::sin: return std::sin(x);
    case Unary::cos: return std::cos(x);
    case Unary::tanh: return std::tanh(x);
    case Unary::sigmoid: return sigmoid(x);
    case Unary::erf: return std::erf(x);
    case Unary::softplus: return relu(x) + std::log1p(std::exp(-std::fabs(x)));
    case Unary::gelu: return x * normal_cdf(x);
    case Unary::gelu_tanh: return x * sigmoid(x * (linear + (cubic * x * x)));
    case Unary::silu: return x * sigmoid(x);
    case Unary::gelu_derivative:
      return normal_cdf(x) + (static_cast<T>(normal_peak) * x * std::exp(-x * x / 2));
    case Unary::gelu_tanh_derivative:
      return times_sigmoid_derivative(x, x * (linear + (cubic * x * x)),
                                      linear + (3 * cubic * x * x));
    case Unary::silu_derivative: return times_sigmoid_derivative(x, x, T{1});
    case Unary::floor: return std::floor(x);
    case Unary::ceil: return std::ceil(x);
    case Unary::round: return std::nearbyint(x);
    case Unary::tan: return std::tan(x);
    case Unary::asin: return std::asin(x);
    case Unary::acos: return std::acos(x);
    case Unary::atan: return std::atan(x);
    case Unary::sinh: return std::sinh(x);
    case Unary::cosh: return std::cosh(x);
    case Unary::asinh: return std::asinh(x);
    case Unary::acosh: return std::acosh(x);
    case Unary::atanh: break;
  }
  return std::atanh(x);
}

template <std::integral T>
constexpr T apply(Unary function, T x) {
  const bool is_negative = x != 0 && x != relu(x);
  switch (function) {
    case Unary::neg: return wrapping_sub<T>(0, x);
    case Unary::abs: return is_negative ? wrapping_sub<T>(0, x) : x;
    case Unary::sign: return static_cast<T>(is_negative ? -1 : (x == 0 ? 0 : 1));
    case Unary::square: return wrapping_mul(x, x);
    default: return relu(x);
  }
}

/// The maximum and the minimum are NaN if either operand is.
template <Element T>
constexpr T combine(Reducer reducer, T a, T b) {
  if (reducer == Reducer::sum) return wrapping_add(a, b);
  return is_nan(a) || (reducer == Reducer::max ? a > b : a < b) ? a : b;
}

template <Element T>
constexpr T identity(Reducer reducer) {
  using Limits = std::numeric_limits<T>;
  if (reducer == Reducer::sum) return T{0};
  if constexpr (Limits::has_infinity) {
    return reducer == Reducer::max ? -Limits::infinity() : Limits::infinity();
  } else {
    return reducer == Reducer::max ? Limits::lowest() : Limits::max();
  }
}

template <std::floating_point T>
constexpr T relu_gate(T x, T gate) {
  return gate > 0 ? x : T{0};
}

template <std::floating_point T>
constexpr T tanh_gate(T x, T gate) {
  return x * (1 - (gate * gate));
}

/// For integers, the caller must have ruled out a division by zero.
template <Element T>
TROUPE_HOST_DEVICE T apply(Binary function, T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (function == Binary::div) return a / b;
    if (function == Binary::pow) return std::pow(a, b);
    if (function == Binary::fmod) return std::fmod(a, b);
    if (function == Binary::leaky_relu) return a > 0 ? a : a * b;
    if (function == Binary::relu_gate) return relu_gate(a, b);
    if (function == Binary::tanh_gate) return tanh_gate(a, b);
  } else if constexpr (Number<T>) {
    if (function == Binary::div) return wrapping_div(a, b);
    if (function == Binary::pow) return wrapping_pow(a, b);
  }
  if constexpr (Number<T>) {
    if (function == Binary::add) return wrapping_add(a, b);
    if (function == Binary::sub) return wrapping_sub(a, b);
    if (function == Binary::mul) return wrapping_mul(a, b);
  }
  return combine(function == Binary::maximum ? Reducer::max : Reducer::min, a, b);
}

/// Ops compute in f32, but `assign_add` changes a variable in its own type.
template <unsigned FractionBits>
TROUPE_HOST_DEVICE auto apply(Binary function, HalfFloat<FractionBits> a,
                              HalfFloat<FractionBits> b) {
  return HalfFloat<FractionBits>(apply<float>(function, a, b));
}

}  // namespace troupe::kernels::device
