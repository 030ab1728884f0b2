#include <gmock/gmock.h>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

TEST(Tensor, HoldsEveryElementType) {
  for (const DType dtype : all_dtypes()) {
    const Tensor ones = Tensor::full({dtype, {2, 1}}, 1);
    EXPECT_EQ(ones.dtype(), dtype);
    EXPECT_EQ(std::ssize(ones.bytes()), 2 * size_of(dtype));
    EXPECT_THAT(as_doubles(ones), ElementsAre(1, 1));
  }
}

TEST(Tensor, CopiesAnySizedRange) {
  const int plain[] = {1, 2};  // NOLINT(modernize-avoid-c-arrays)
  EXPECT_THAT(as_doubles(tensor(plain, {2})), ElementsAre(1, 2));
  EXPECT_THAT(as_doubles(tensor(std::vector{true, false}, {2})), ElementsAre(1, 0));
}

TEST(Tensor, CanBeAScalarOrEmpty) {
  EXPECT_EQ(scalar(2.5).shape(), Shape{});
  EXPECT_EQ(scalar(2.5).item<double>(), 2.5);
  EXPECT_TRUE(Tensor::full({f32, {3, 0}}, 1).values<float>().empty());
}

TEST(Tensor, ViewsShareTheElementsAndOutliveTheOriginal) {
  Tensor whole = tensor({1, 2, 3, 4, 5, 6}, {3, 2});
  const Tensor last = whole.rows(1, 3).reshape({4}).rows(1, 4);
  EXPECT_EQ(last.values<int>().data(), whole.values<int>().data() + 3);
  whole = {};
  EXPECT_THAT(as_doubles(last), ElementsAre(4, 5, 6));
}

TEST(Tensor, RefusesMisuse) {
  const Tensor pair = tensor({1.F, 2.F});
  EXPECT_FAILS(Errc::type_mismatch, "f32[2]", pair.values<double>());
  EXPECT_FAILS(Errc::shape_mismatch, "[2]", pair.item<float>());
  EXPECT_FAILS(Errc::shape_mismatch, "[3]", pair.reshape({3}));
  EXPECT_FAILS(Errc::shape_mismatch, "[2, 2]", tensor({1, 2, 3}, {2, 2}));
  EXPECT_FAILS(Errc::invalid_argument, "f32[2]", pair.rows(1, 3));
  EXPECT_FAILS(Errc::invalid_argument, "null", Tensor().shape());
  EXPECT_FAILS(Errc::invalid_argument, "?", Tensor::full({f32, {any_dim}}, 0));
}

TEST(Shape, HasLimits) {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  EXPECT_EQ(Shape({huge, 2}).size(), 2 * huge);
  EXPECT_FAILS(Errc::invalid_argument, "", Shape({huge, huge}));
  EXPECT_FAILS(Errc::invalid_argument, "", Shape({huge, 0, huge}));
  EXPECT_FAILS(Errc::invalid_argument, "-2", Shape({-2}));
  EXPECT_FAILS(Errc::invalid_argument, "9", Shape({1, 1, 1, 1, 1, 1, 1, 1, 1}));
}

TEST(Shape, AnOpenDimensionFitsAnyLength) {
  const Shape rows{any_dim, 3};
  EXPECT_EQ(to_string(TensorType{f32, rows}), "f32[?, 3]");
  EXPECT_FALSE(rows.is_known());
  EXPECT_TRUE(rows.is_compatible({0, 3}));
  EXPECT_FALSE(rows.is_compatible({5, 4}));
  EXPECT_FALSE(rows.is_compatible({3}));
}

}  // namespace
}  // namespace troupe::test
