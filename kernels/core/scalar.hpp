#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <utility>

#include <troupe/half.hpp>

/// Marks a function that GPUs run too. A `constexpr` function needs no mark, since nvcc is told to
/// compile those for both.
#ifdef __CUDACC__
#define TROUPE_HOST_DEVICE __host__ __device__
#else
#define TROUPE_HOST_DEVICE
#endif

// Arithmetic on single elements that is defined for every value. Integers wrap around.
namespace troupe::kernels {

/// As `static_cast`, but floating point saturates, and NaN gives 0.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (Half<From> && !std::same_as<From, To>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::lowest())) return static_cast<To>(value);
    return value < 0 ? Limits::lowest() : To{0};
  } else {
    return static_cast<To>(value);
  }
}

/// As `convert`, but an integer saturates too.
template <class To, class From>
constexpr To saturate(From value) {
  if constexpr (std::integral<From> && std::integral<To> && !std::same_as<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::cmp_greater(value, Limits::max())) return Limits::max();
    if (std::cmp_less(value, Limits::lowest())) return Limits::lowest();
  }
  return convert<To>(value);
}

/// `x`, in a type whose overflow is defined.
template <class T>
constexpr auto wrappable(T x) {
  if constexpr (std::integral<T>) {
    return static_cast<std::uint64_t>(x);
  } else {
    return x;
  }
}

template <class T>
constexpr T wrapping_add(T a, T b) {
  return static_cast<T>(wrappable(a) + wrappable(b));
}

template <class T>
constexpr T wrapping_sub(T a, T b) {
  return static_cast<T>(wrappable(a) - wrappable(b));
}

template <class T>
constexpr T wrapping_mul(T a, T b) {
  return static_cast<T>(wrappable(a) * wrappable(b));
}

/// Rounds toward zero. `b` must not be 0.
template <std::integral T>
constexpr T wrapping_div(T a, T b) {
  if constexpr (std::signed_integral<T>) {
    if (b == -1) return wrapping_sub<T>(0, a);  // The lowest value would trap.
  }
  return static_cast<T>(a / b);
}

/// Whether a power of integers is a division by zero.
template <std::integral T>
constexpr bool is_pole(T base, T exponent) {
  return std::signed_integral<T> && base == 0 && static_cast<std::int64_t>(exponent) < 0;
}

/// With a negative exponent, the result is rounded toward zero. `is_pole` must be false.
template <std::integral T>
constexpr T wrapping_pow(T base, T exponent) {
  if constexpr (std::signed_integral<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  T power = 1;
  for (std::uint64_t bits = wrappable(exponent); bits != 0; bits >>= 1U) {
    if ((bits & 1U) != 0) power = wrapping_mul(power, base);
    base = wrapping_mul(base, base);
  }
  return power;
}

}  // namespace troupe::kernels
