#include <gmock/gmock.h>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>
#include <troupe/substitute.hpp>

#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

TEST(Substitute, BuildsAgainOnlyWhatDependsOnAReplacedValue) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim});
  const Value weight = graph.constant(scalar(3.F));
  const Value fixed = square(weight);
  const auto add_row = [&](const std::vector<Value>& state, const std::vector<Value>& rows) {
    return Scanned{.state = {state[0] + rows[0] * weight}};
  };
  const Value y = scan(add_row, {fixed}, {x}).state[0];

  const Value other = graph.constant(tensor({1.F, 2.F}));
  const std::vector<Value> copies = substitute({y, fixed}, {{x, other}});
  EXPECT_EQ(evaluate(copies[0]).item<float>(), 18);
  EXPECT_EQ(copies[1].impl(), fixed.impl());
  EXPECT_TRUE(is_same(evaluate(gradients(copies[0], {other})[0]), tensor({3.F, 3.F})));
  // A new value may depend on the one that it replaces.
  EXPECT_EQ(evaluate(substitute(y, {{x, other}, {weight, weight + 1}})).item<float>(), 28);
}

TEST(Substitute, RefusesAnotherTypeAndAnUpdate) {
  const Graph graph;
  const Value x = graph.input("x", f32, {2});
  EXPECT_FAILS(Errc::shape_mismatch, "\"x\" is f32[2], so f32[3] cannot",
               substitute(-x, {{x, graph.input("long", f32, {3})}}));
  EXPECT_FAILS(Errc::type_mismatch, "f64[2]", substitute(-x, {{x, cast(x, f64)}}));
  EXPECT_FAILS(Errc::invalid_argument, "twice", substitute(-x, {{x, -x}, {x, -x}}));
  EXPECT_FAILS(Errc::invalid_argument, "an update",
               substitute(assign(graph.variable("v", tensor({0.F, 0.F})), x), {{x, -x}}));
}

}  // namespace
}  // namespace troupe::test
