#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace troupe {

/// A floating-point number of 16 bits: a sign, `15 - FractionBits` bits of exponent, and a
/// fraction. Use it as `Float16` or `BFloat16`.
///
/// It converts to `float` implicitly and exactly, so arithmetic on it gives a `float`. A conversion
/// from a number is explicit. It rounds once, to the nearest value with ties to even, and gives an
/// infinity for a number that is too large.
template <unsigned FractionBits>
class HalfFloat {
 public:
  HalfFloat() = default;
  constexpr explicit HalfFloat(float number) : bits_(nearest<std::uint32_t>(number)) {}
  constexpr explicit HalfFloat(double number) : bits_(nearest<std::uint64_t>(number)) {}
  template <std::integral T>
  constexpr explicit HalfFloat(T number) : HalfFloat(rounded_to_odd(number)) {}

  static constexpr HalfFloat from_bits(std::uint16_t bits) {
    return std::bit_cast<HalfFloat>(bits);
  }
  constexpr std::uint16_t bits() const { return bits_; }

  constexpr operator float() const {
    if constexpr (bias == 127) {
      return std::bit_cast<float>(std::uint32_t{bits_} << 16U);
    } else {
      const std::uint32_t size = bits_ & 0x7FFFU;
      const std::uint32_t rebias = size >= infinity ? 2 * (127 - bias) : 127 - bias;
      const std::uint32_t normal = (size << (23 - FractionBits)) + (rebias << 23U);
      const float denormal = static_cast<float>(static_cast<int>(size)) * 0x1p-24F;
      const auto wide = size >> FractionBits != 0 ? normal : std::bit_cast<std::uint32_t>(denormal);
      return std::bit_cast<float>(wide | ((bits_ & 0x8000U) << 16U));
    }
  }

 private:
  static constexpr unsigned bias = (1U << (14 - FractionBits)) - 1;
  static constexpr unsigned infinity = 0x7FFFU >> FractionBits << FractionBits;

  // Only integers are used, so the result does not depend on the thread's floating-point modes.
  template <class Bits, class Real>
  static constexpr std::uint16_t nearest(Real number) {
    constexpr Bits one = 1;
    constexpr Bits fraction = std::numeric_limits<Real>::digits - 1;
    constexpr Bits rebias = std::numeric_limits<Real>::max_exponent - 1 - bias;
    constexpr Bits all = ~Bits{0} >> one;
    const auto bits = std::bit_cast<Bits>(number);
    const Bits size = bits & all;
    // A denormal result takes the exponent of the smallest normal one, and loses more bits.
    const Bits exponent = std::max(size >> fraction, one);
    const Bits kept_exponent = std::min(exponent, rebias + 1);
    const Bits digits = size - ((kept_exponent - 1) << fraction);
    const Bits lost = std::min(fraction - FractionBits + rebias + 1 - kept_exponent, fraction + 2);
    const Bits rounded = (digits + (one << (lost - 1)) - 1 + ((digits >> lost) & one)) >> lost;
    const bool is_nan = size > (all >> fraction << fraction);
    const Bits result =
        is_nan ? infinity | (1U << (FractionBits - 1)) : std::min<Bits>(rounded, infinity);
    return static_cast<std::uint16_t>(result | (bits > all ? 0x8000U : 0));
  }

  /// `number`, with the bits that a double lacks merged into one, so that it is not rounded twice.
  template <std::integral T>
  static constexpr double rounded_to_odd(T number) {
    const auto plain = static_cast<double>(number);
    if constexpr (sizeof number >= 8) {
      constexpr T low = 0x7FF;
      if (plain <= -0x1p53 || plain >= 0x1p53)
        return static_cast<double>((number & ~low) | ((number & low) != 0 ? low + 1 : 0));
    }
    return plain;
  }

  std::uint16_t bits_;
};

/// IEEE 754's binary16, the element of an f16 tensor.
using Float16 = HalfFloat<10>;
/// The upper half of a `float`, the element of a bf16 tensor.
using BFloat16 = HalfFloat<7>;

/// `Float16` or `BFloat16`. `std::floating_point` is false for both.
template <class T>
concept Half = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

}  // namespace troupe

template <unsigned FractionBits>
// NOLINTNEXTLINE(bugprone-std-namespace-modification): a program may do so for its own types.
class std::numeric_limits<troupe::HalfFloat<FractionBits>> : public std::numeric_limits<float> {
  using Number = troupe::HalfFloat<FractionBits>;
  static constexpr bool is_f16 = FractionBits == 10;
  static constexpr std::uint16_t infinite = is_f16 ? 0x7C00 : 0x7F80;

 public:
  static constexpr bool is_iec559 = is_f16;
  static constexpr int digits = FractionBits + 1;
  static constexpr int digits10 = is_f16 ? 3 : 2;
  static constexpr int max_digits10 = is_f16 ? 5 : 4;
  static constexpr int min_exponent = is_f16 ? -13 : -125;
  static constexpr int min_exponent10 = is_f16 ? -4 : -37;
  static constexpr int max_exponent = is_f16 ? 16 : 128;
  static constexpr int max_exponent10 = is_f16 ? 4 : 38;

  static constexpr Number min() noexcept { return Number::from_bits(1U << FractionBits); }
  static constexpr Number max() noexcept { return Number::from_bits(infinite - 1); }
  static constexpr Number lowest() noexcept { return Number::from_bits(0x7FFF + infinite); }
  static constexpr Number epsilon() noexcept { return Number(1.F / (1U << FractionBits)); }
  static constexpr Number round_error() noexcept { return Number(0.5F); }
  static constexpr Number infinity() noexcept { return Number::from_bits(infinite); }
  static constexpr Number denorm_min() noexcept { return Number::from_bits(1); }
  // NOLINTBEGIN(readability-identifier-naming): the standard's names.
  static constexpr Number quiet_NaN() noexcept { return Number::from_bits(0x7FFF); }
  static constexpr Number signaling_NaN() noexcept { return Number::from_bits(infinite + 1); }
  // NOLINTEND(readability-identifier-naming)
};
