// What the f32 reference cases leave out: other types, and refusals.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include <troupe/init.hpp>
#include <troupe/ops.hpp>

#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

constexpr double infinity = std::numeric_limits<double>::infinity();

class Ops : public testing::Test {
 protected:
  Value of(DType dtype, const std::vector<double>& values, const Shape& shape) const {
    return graph.constant(from_doubles(values, {dtype, shape}));
  }
  Value of(DType dtype, const std::vector<double>& values) const {
    return of(dtype, values, {std::ssize(values)});
  }
  static std::vector<double> result(const Value& value) { return as_doubles(evaluate(value)); }

  Graph graph;
};

TEST_F(Ops, EveryNumericTypeBroadcastsReducesAndMultiplies) {
  for (const DType dtype : {f16, bf16, f32, f64, i16, i32, i64, u8, u16, u32, u64}) {
    SCOPED_TRACE(to_string(dtype));
    const Value column = of(dtype, {10, 20}, {2, 1});
    const Value row = of(dtype, {1, 2, 5});
    const Value table = column + row;
    EXPECT_EQ(table.type(), (TensorType{dtype, {2, 3}}));
    EXPECT_THAT(result(table), ElementsAre(11, 12, 15, 21, 22, 25));
    EXPECT_THAT(result(column / row), ElementsAre(10, 5, 2, 20, 10, 4));
    EXPECT_THAT(result(2 * row - 1), ElementsAre(1, 3, 9));
    EXPECT_THAT(result(sum(table, 0)), ElementsAre(32, 34, 40));
    EXPECT_THAT(result(max(table, 1)), ElementsAre(15, 25));
    EXPECT_THAT(result(min(table)), ElementsAre(11));
    EXPECT_THAT(result(argmax(table, 1)), ElementsAre(2, 2));
    EXPECT_THAT(result(cumsum(row, 0)), ElementsAre(1, 3, 8));
    EXPECT_THAT(result(matmul(table, row)), ElementsAre(110, 190));
    EXPECT_THAT(result(clip(row, 2, 4)), ElementsAre(2, 2, 4));
    EXPECT_THAT(result(greater(row, 2)), ElementsAre(0, 0, 1));
    EXPECT_THAT(result(greater_equal(row, 2)), ElementsAre(0, 1, 1));
    EXPECT_THAT(result(less_equal(row, 2)), ElementsAre(1, 1, 0));
    EXPECT_THAT(result(not_equal(row, 2)), ElementsAre(1, 0, 1));
  }
}

TEST_F(Ops, EveryTypeCanBeRearranged) {
  for (const DType dtype : all_dtypes()) {
    SCOPED_TRACE(to_string(dtype));
    const Value x = of(dtype, {1, 1, 0, 0, 1, 0}, {2, 3});
    EXPECT_THAT(result(transpose(x, {1, 0})), ElementsAre(1, 0, 1, 1, 0, 0));
    EXPECT_THAT(result(slice(x, {{.axis = 1, .step = 2}})), ElementsAre(1, 0, 0, 0));
    EXPECT_THAT(result(gather(x, of(u8, {1}))), ElementsAre(0, 1, 0));
    EXPECT_THAT(result(pad(x, {0, 1}, {0, 0}, 1)), ElementsAre(1, 1, 1, 0, 1, 0, 1, 0));
    EXPECT_THAT(result(concat({x, of(dtype, {1, 0}, {2, 1})}, 1)),
                ElementsAre(1, 1, 0, 1, 0, 1, 0, 0));
  }
}

TEST_F(Ops, IntegersWrapAndRoundTowardZero) {
  constexpr double lowest = std::numeric_limits<std::int32_t>::lowest();
  EXPECT_THAT(result(of(u8, {250}) + 10), ElementsAre(4));
  EXPECT_THAT(result(of(i32, {-lowest - 1}) + 1), ElementsAre(lowest));
  EXPECT_THAT(result(of(i32, {-7, 7, lowest}) / of(i32, {2, -2, -1})), ElementsAre(-3, -3, lowest));
  EXPECT_FAILS(Errc::invalid_argument, "zero", result(of(i64, {1}) / 0));
}

TEST_F(Ops, ANumberMustFitTheTypeBesideIt) {
  constexpr std::int64_t odd = (std::int64_t{1} << 60) + 1;
  EXPECT_EQ(evaluate(of(i64, {0}) + odd).item<std::int64_t>(), odd);
  EXPECT_FAILS(Errc::type_mismatch, "0.5", of(i32, {1}) * 0.5);
  EXPECT_FAILS(Errc::type_mismatch, "300", of(u8, {1}) + 300);
}

TEST_F(Ops, TypesNeverConvertOnTheirOwn) {
  EXPECT_FAILS(Errc::type_mismatch, "Cast", of(f32, {1}) + of(f64, {1}));
  EXPECT_FAILS(Errc::type_mismatch, "i32[1]", exp(of(i32, {1})));
  EXPECT_FAILS(Errc::type_mismatch, "i32[1]", mean(of(i32, {1})));
  EXPECT_FAILS(Errc::type_mismatch, "bool[1]", of(boolean, {1}) + of(boolean, {1}));
}

TEST_F(Ops, CastTruncatesAndSaturates) {
  const Value x = of(f32, {-1.9, 0, 1.9, 300, infinity, -infinity, NAN});
  EXPECT_THAT(result(cast(x, u8)), ElementsAre(0, 0, 1, 255, 255, 0, 0));
  EXPECT_THAT(result(cast(x, i32)), ElementsAre(-1, 0, 1, 300, 2147483647, -2147483648, 0));
  EXPECT_THAT(result(cast(x, boolean)), ElementsAre(1, 0, 1, 1, 1, 1, 1));
  EXPECT_THAT(result(cast(of(boolean, {1, 0}), f64)), ElementsAre(1, 0));
}

TEST_F(Ops, OneHotGivesZerosOutsideItsDepth) {
  const Value hot = one_hot(of(i32, {2, 0, 3, -1}, {2, 2}), 3, u8);
  EXPECT_EQ(hot.type(), (TensorType{u8, {2, 2, 3}}));
  EXPECT_THAT(result(hot), ElementsAre(0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0));
}

TEST_F(Ops, F64KeepsItsPrecision) {
  const Value x = of(f64, {0.3});
  const std::vector<std::pair<Value, double>> cases{
      {exp(x), std::exp(0.3)},   {log(x), std::log(0.3)},     {tanh(x), std::tanh(0.3)},
      {erf(x), std::erf(0.3)},   {sin(x), std::sin(0.3)},     {expm1(x), std::expm1(0.3)},
      {sqrt(x), std::sqrt(0.3)}, {log1p(x), std::log1p(0.3)}, {x * 0.1, 0.03}};
  for (const auto& [value, wanted] : cases)
    EXPECT_NEAR(result(value)[0], wanted, 1e-15) << value.name();
}

TEST_F(Ops, AnIndexOutsideItsAxisFailsTheRun) {
  const Value x = of(f32, {1, 2, 3, 4}, {2, 2});
  EXPECT_FAILS(Errc::invalid_argument, "2", result(gather(x, of(i64, {2}))));
  EXPECT_FAILS(Errc::invalid_argument, "-3",
               result(gather_elements(x, of(i32, {0, -3}, {2, 1}), 1)));
  EXPECT_FAILS(Errc::invalid_argument, "-1", result(cross_entropy(x, of(i64, {0, -1}))));
}

TEST_F(Ops, BadAttributesAreRefusedWhereTheGraphIsBuilt) {
  const Value x = graph.input("x", f32, {2, 3});
  EXPECT_FAILS(Errc::shape_mismatch, "axis", sum(x, 2));
  EXPECT_FAILS(Errc::invalid_argument, "twice", sum(x, {1, -1}));
  EXPECT_FAILS(Errc::invalid_argument, "transpose", transpose(x, {0, 0}));
  EXPECT_FAILS(Errc::invalid_argument, "step", slice(x, {{.step = 0}}));
  EXPECT_FAILS(Errc::shape_mismatch, "reshape", reshape(x, {4, any_dim}));
  EXPECT_FAILS(Errc::shape_mismatch, "broadcast_to", broadcast_to(x, {2, 4}));
  EXPECT_FAILS(Errc::shape_mismatch, "empty", max(graph.input("none", f32, {0})));
}

TEST_F(Ops, NoIntegerPassesThroughFloatingPoint) {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const Value x = graph.constant(tensor<std::int64_t>({3}));
  EXPECT_EQ(Tensor::full({i64, {}}, large).item<std::int64_t>(), large);
  EXPECT_EQ(init::constant(large)({i64, {}}, 0).item<std::int64_t>(), large);
  EXPECT_EQ(evaluate(full_like(x, large)).item<std::int64_t>(), large);
  EXPECT_EQ(evaluate(pad(x, {1}, {0}, large)).values<std::int64_t>()[0], large);
  EXPECT_EQ(evaluate(pow(x, 39)).item<std::int64_t>(), 4'052'555'153'018'976'267);
  EXPECT_FAILS(Errc::invalid_argument, "by zero", evaluate(pow(x - 3, -1)));
}

TEST_F(Ops, ANumberPastItsTypeSaturatesOrIsRefused) {
  constexpr std::uint64_t past_i64 = std::uint64_t{1} << 63U;
  const Value x = graph.constant(tensor<std::int64_t>({1}));
  EXPECT_EQ(Tensor::full({u8, {}}, 300).item<std::uint8_t>(), 255);
  EXPECT_EQ(Tensor::full({u8, {}}, -1).item<std::uint8_t>(), 0);
  EXPECT_EQ(evaluate(cast(x, f64) * past_i64).item<double>(), 0x1p63);
  EXPECT_FAILS(Errc::type_mismatch, "does not fit", x * past_i64);
}

TEST_F(Ops, OpenDimensionsAreCheckedInEachRun) {
  const Value a = graph.input("a", f32, {any_dim});
  const Value b = graph.input("b", f32, {any_dim});
  const Tensor two = tensor({1.F, 2.F});
  EXPECT_TRUE(is_same(evaluate(a * b, {{a, two}, {b, tensor({3.F})}}), tensor({3.F, 6.F})));
  EXPECT_FAILS(Errc::shape_mismatch, "mul",
               evaluate(a * b, {{a, two}, {b, tensor({1.F, 2.F, 3.F})}}));
}

TEST(Concat, JoinsNarrowPartsOfManyRows) {
  std::mt19937 random(4);
  for (const std::int64_t rows : {7, 100, 30'000}) {
    const Value whole = Graph().variable("whole", random_tensor(random, {f32, {rows, 10}}));
    const auto part = [&](std::int64_t begin, std::int64_t end) {
      return slice(whole, {{1, begin, end}});
    };
    const Value joined = concat({part(0, 3), part(3, 3), part(3, 4), part(4, 10)}, 1);
    detail::VariableTable variables;
    const std::vector<Tensor> both =
        detail::interpret(Feeds(), {joined, whole}, variables, {.threads_per_op = 3});
    EXPECT_TRUE(is_near(both[0], both[1], {0, 0})) << rows;
  }
}

}  // namespace
}  // namespace troupe::test
