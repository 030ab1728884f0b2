#include <gmock/gmock.h>

#include <troupe/device.hpp>
#include <troupe/tensor.hpp>

namespace troupe::test {
namespace {

using testing::ElementsAre;

TEST(ElementTypes, HaveANameASizeAndACppType) {
  static_assert(Element<bool> && !Element<std::string>);
  const auto facts = [](DType dtype) {
    return std::tuple(to_string(dtype), size_of(dtype), is_floating(dtype));
  };
  EXPECT_THAT(facts(dtype_of<float>), testing::FieldsAre("f32", 4, true));
  EXPECT_THAT(facts(dtype_of<double>), testing::FieldsAre("f64", 8, true));
  EXPECT_THAT(facts(dtype_of<std::int32_t>), testing::FieldsAre("i32", 4, false));
  EXPECT_THAT(facts(dtype_of<std::int64_t>), testing::FieldsAre("i64", 8, false));
  EXPECT_THAT(facts(dtype_of<std::uint8_t>), testing::FieldsAre("u8", 1, false));
  EXPECT_THAT(facts(dtype_of<bool>), testing::FieldsAre("bool", 1, false));
}

TEST(Shape, CountsItsDimensionsAndElements) {
  const Shape shape(std::vector<std::int64_t>{2, 3});
  EXPECT_THAT(shape.dims(), ElementsAre(2, 3));
  EXPECT_EQ(shape.rank(), 2);
  EXPECT_EQ(shape[-1], 3);
  EXPECT_EQ(shape.size(), 6);
  EXPECT_EQ(Shape().size(), 1);
  EXPECT_EQ(Shape::max_rank, 8);
  EXPECT_NE(shape, Shape({any_dim, 3}));
  EXPECT_EQ(to_string(shape), "[2, 3]");
  EXPECT_EQ((TensorType{f32, shape}.bytes()), 24);
}

TEST(Tensor, IsNullByDefault) {
  EXPECT_FALSE(Tensor());
  EXPECT_TRUE(scalar(0));
}

TEST(Tensor, IsCastAsTheOpCasts) {
  const Tensor numbers = tensor({2049.F, -300.5F});
  EXPECT_EQ(numbers.cast(f16).values<Float16>()[0], 2048);
  EXPECT_EQ(numbers.cast(i8).values<std::int8_t>()[1], -128);
  EXPECT_EQ(numbers.cast(f32).bytes().data(), numbers.bytes().data());
}

TEST(Scalars, KeepAnIntegerThatADoubleWouldRound) {
  constexpr std::int64_t odd = (std::int64_t{1} << 53U) + 1;
  EXPECT_EQ(std::get<std::int64_t>(Scalar(odd).number()), odd);
  EXPECT_EQ(std::get<double>(Scalar(0.5F).number()), 0.5);
}

TEST(Devices, AreTheCpuByDefaultOrAGpuByItsIndex) {
  EXPECT_EQ(Device(), Device::cpu());
  EXPECT_TRUE(Device().is_cpu());
  EXPECT_FALSE(Device::cuda().is_cpu());
  EXPECT_EQ(Device::cuda(1).index(), 1);
  EXPECT_EQ(to_string(Device::cuda()), "cuda:0");
}

}  // namespace
}  // namespace troupe::test
