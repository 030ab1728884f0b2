#include <gtest/gtest.h>

#include <random>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "engine/graph/node.hpp"
#include "engine/ops/sizes.hpp"
#include "engine/ops/view.hpp"

namespace troupe::test {
namespace {

using detail::Dim;

class Dims : public testing::Test {
 protected:
  detail::Symbols symbols;
  Dim a = symbols.input("a");
  Dim b = symbols.input("b");
};

TEST_F(Dims, EqualExpressionsAreEqualHoweverTheyAreWritten) {
  EXPECT_EQ((a * b) + a, (b + 1) * a);
  EXPECT_EQ(a + b - a - b, 0);
  EXPECT_EQ(broadcast(a, broadcast(b, a)), broadcast(b, a));
  EXPECT_EQ(lesser(a, a + b), a);
  EXPECT_EQ(greater_of(0, a - b), greater_of(a - b, 0));
  EXPECT_NE(a, b);
  EXPECT_NE(Dim::unknown(), Dim::unknown());
  EXPECT_EQ(to_string((2 * b) + a + 3), "a + 2*b + 3");
}

TEST_F(Dims, DivisionIsExactOrIsLeftToTheRun) {
  EXPECT_EQ(exact_quotient(384 * a * (a + b), 64 * (a + b)), 6 * a);
  EXPECT_FALSE(exact_quotient(a + 1, 2));
  EXPECT_FALSE(exact_quotient(a, b));
  EXPECT_EQ(quotient(a + 1, 2), quotient(1 + a, 2));
  EXPECT_TRUE(quotient(a * b, b).is_unknown());  // `b` may be 0.
}

TEST_F(Dims, WhatOverflowsOrGrowsTooLongIsUnknown) {
  EXPECT_TRUE((a * std::numeric_limits<std::int64_t>::max() * 2).is_unknown());
  Dim power = a + b + 1;
  for (int i = 0; i < 64; ++i) power = power * power;
  EXPECT_TRUE(power.is_unknown());
}

// Each expression is built in symbols and in numbers side by side.
TEST_F(Dims, WhatIsClaimedOfRandomExpressionsHoldsForTheirValues) {
  std::mt19937 random(1);
  int equal_pairs = 0;
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<std::pair<Dim, Dim>> all{{a, static_cast<detail::Index>(random() % 5)},
                                         {b, static_cast<detail::Index>(random() % 5)},
                                         {2, 2},
                                         {-1, -1}};
    const std::array<Dim (*)(const Dim&, const Dim&), 6> functions{
        [](const Dim& x, const Dim& y) { return x + y; },
        [](const Dim& x, const Dim& y) { return x - y; },
        [](const Dim& x, const Dim& y) { return x * y; },
        detail::quotient,
        detail::lesser,
        detail::greater_of};
    while (all.size() < 16) {
      const auto [x, x_value] = all[random() % all.size()];
      const auto [y, y_value] = all[random() % all.size()];
      const auto function = functions.at(random() % functions.size());
      if (!function(x, y).is_unknown())
        all.emplace_back(function(x, y), function(x_value, y_value));
    }
    for (std::size_t i = 0; i < all.size(); ++i) {
      for (const auto& [y, y_value] : std::span(all).first(i)) {
        const auto& [x, x_value] = all[i];
        equal_pairs += x == y ? 1 : 0;
        EXPECT_TRUE(x != y || x_value == y_value) << to_string(x);
        EXPECT_TRUE(!is_never_above(x, y) || x_value.number() <= y_value.number())
            << to_string(x) << " and " << to_string(y);
      }
    }
  }
  EXPECT_GT(equal_pairs, 100);
}

std::string symbolic_text(const Value& value) { return to_string(detail::symbolic_of(value)); }

TEST(SymbolicShapes, FollowTheOpsOfAGraph) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 8});
  const Value past = graph.input("past", f32, {any_dim, 4});
  const Value keys = concat({past, nn::Dense(graph, 8, 4)(x)}, 0);
  EXPECT_EQ(symbolic_text(keys), "f32[x[0] + past[0], 4]");
  EXPECT_EQ(symbolic_text(reshape(keys, {any_dim, 2})), "f32[2*x[0] + 2*past[0], 2]");
  EXPECT_EQ(symbolic_text(matmul(keys, past, {.transpose_b = true})),
            "f32[x[0] + past[0], past[0]]");
}

TEST(SymbolicShapes, FollowShapesThatAreComputedAsValues) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, any_dim, 384});
  const Value leading = gather(detail::shape_of(x), graph.constant(tensor<std::int64_t>({0, 1})));
  const Value sizes = concat({leading, graph.constant(tensor<std::int64_t>({-1, 64}))}, 0);
  const Value heads = detail::reshape_to(x, where(equal(sizes, 0 - sizes - 1), 1, sizes));
  EXPECT_EQ(heads.shape(), Shape({any_dim, any_dim, 6, 64}));
  EXPECT_EQ(symbolic_text(heads), "f32[x[0], x[1], 6, 64]");
}

}  // namespace
}  // namespace troupe::test
