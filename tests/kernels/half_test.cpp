#include <troupe/dtype.hpp>

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/cpu/convert.hpp"

namespace troupe {
namespace {

template <class T>
struct HalfFloats : testing::Test {
  using Limits = std::numeric_limits<T>;

  /// What the bits of a number that is finite and not negative stand for, by the definition.
  static double value_of(int bits) {
    const int fraction_bits = Limits::digits - 1;
    const int exponent = bits >> fraction_bits;
    const int digits = (bits % (1 << fraction_bits)) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(digits, std::max(exponent, 1) + Limits::min_exponent - 2 - fraction_bits);
  }
};

using HalfTypes = testing::Types<Float16, BFloat16>;
TYPED_TEST_SUITE(HalfFloats, HalfTypes, );

TYPED_TEST(HalfFloats, WidenExactlyAndRoundToTheNearestWithTiesToEven) {
  using T = TypeParam;
  // The number after the largest one stands for infinity, which is where rounding overflows.
  for (int bits = 0; bits < TestFixture::Limits::infinity().bits(); ++bits) {
    const double value = TestFixture::value_of(bits);
    const double tie = (value + TestFixture::value_of(bits + 1)) / 2;
    const auto narrow_tie = static_cast<float>(tie);
    const bool holds =
        T::from_bits(bits) == value && T::from_bits(bits + 0x8000) == -value &&
        T(value).bits() == bits && T(static_cast<float>(-value)).bits() == bits + 0x8000 &&
        T(tie).bits() == bits + (bits % 2) && T(narrow_tie).bits() == bits + (bits % 2) &&
        T(std::nextafter(tie, 0.)).bits() == bits &&
        T(std::nextafter(tie, 1e99)).bits() == bits + 1 &&
        T(std::nextafter(narrow_tie, 0.F)).bits() == bits &&
        T(std::nextafter(narrow_tie, INFINITY)).bits() == bits + 1;
    ASSERT_TRUE(holds) << bits;
  }
}

TYPED_TEST(HalfFloats, KeepInfinitiesAndNaN) {
  using T = TypeParam;
  EXPECT_EQ(T(1e300), INFINITY);
  EXPECT_EQ(T(-INFINITY), -INFINITY);
  EXPECT_EQ(T(1e-300).bits(), 0);
  EXPECT_TRUE(std::isnan(T(std::bit_cast<float>(0x7F800001))));
  EXPECT_TRUE(std::isnan(T(std::nan(""))));
  EXPECT_TRUE(std::isnan(TestFixture::Limits::quiet_NaN()));
  EXPECT_EQ(TestFixture::Limits::lowest(), -TestFixture::Limits::max());
  EXPECT_EQ(T(1 + TestFixture::Limits::epsilon()).bits(), T(1).bits() + 1);
}

TEST(HalfFloats64, RoundALongIntegerOnce) {
  constexpr std::int64_t tie = (std::int64_t{1} << 62) + (std::int64_t{1} << 54);
  EXPECT_EQ(BFloat16(tie), 0x1p62F);
  EXPECT_EQ(BFloat16(tie + 1), 0x1.02p62F);
  EXPECT_EQ(BFloat16(-tie - 1), -0x1.02p62F);
  EXPECT_EQ(BFloat16(-tie + 1), -0x1p62F);
  EXPECT_EQ(BFloat16(~std::uint64_t{0}), 0x1p64F);
  EXPECT_EQ(Float16(65'519), 65'504);
  EXPECT_EQ(Float16(65'520), INFINITY);
}

TEST(ElementTypes, HaveOneRowEachThatAgreesWithTheirCppType) {
  for (const DTypeTraits& row : dtype_table) {
    EXPECT_EQ(&traits_of(row.dtype), &row);
    visit_dtype(row.dtype, [&]<class T>(T zero) {
      EXPECT_TRUE(dtype_of<T> == row.dtype) << row.name;
      EXPECT_EQ(size_of(row.dtype), std::int64_t{sizeof zero}) << row.name;
      EXPECT_EQ(is_floating(row.dtype), !std::integral<T>) << row.name;
      EXPECT_EQ(is_half(row.dtype), Half<T>) << row.name;
      EXPECT_EQ(is_unsigned(row.dtype), row.name.starts_with('u'));
    });
  }
  static_assert(!Element<char> && !Element<long double> && !Element<const float>);
}

template <Element To, Element From>
To cast_of(From value) {
  To result{};
  kernels::cast(dtype_of<From>, dtype_of<To>)(&value, &result, 1);
  return result;
}

TEST(Casts, WrapIntegersAndSaturateFloatingPoint) {
  EXPECT_EQ(cast_of<std::int8_t>(200), -56);
  EXPECT_EQ(cast_of<std::uint16_t>(std::int8_t{-1}), 65'535);
  EXPECT_EQ(cast_of<std::int64_t>(~std::uint64_t{0}), -1);
  EXPECT_EQ(cast_of<std::int8_t>(Float16(300)), 127);
  EXPECT_EQ(cast_of<std::uint32_t>(BFloat16(-2.5)), 0U);
  EXPECT_EQ(cast_of<std::uint64_t>(0x1p64), ~std::uint64_t{0});
  EXPECT_EQ(cast_of<std::int16_t>(Float16(NAN)), 0);
  EXPECT_TRUE(cast_of<bool>(Float16(0.25)));
  EXPECT_EQ(cast_of<BFloat16>(Float16(259)), 260);
}

}  // namespace
}  // namespace troupe
