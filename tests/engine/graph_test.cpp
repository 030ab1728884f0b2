#include <gmock/gmock.h>

#include <limits>

#include <troupe/init.hpp>
#include <troupe/op.hpp>
#include <troupe/ops.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> names_of(const std::vector<Variable>& variables) {
  std::vector<std::string> names(variables.size());
  std::ranges::transform(variables, names.begin(), &Value::name);
  return names;
}

TEST(Graph, ScopesKeepEqualNamesApart) {
  const Graph graph;
  const Variable actor = graph.scope("actor").variable("w", scalar(1.F));
  const Variable critic = graph.scope("actor2").scope("deep").variable("w", scalar(2.F));
  graph.variable("count", scalar(1.F), {.trainable = false});

  EXPECT_THAT(names_of(graph.variables()), ElementsAre("actor/w", "actor2/deep/w", "count"));
  EXPECT_THAT(names_of(graph.trainable_variables()), ElementsAre("actor/w", "actor2/deep/w"));
  EXPECT_THAT(names_of(graph.scope("actor").variables()), ElementsAre("actor/w"));
  EXPECT_EQ(evaluate(actor + critic).item<float>(), 3);
  EXPECT_EQ(evaluate(graph.scope("actor2").find_variable("deep/w")).item<float>(), 2);
}

TEST(Graph, ANameIsUsedOnce) {
  const Graph graph;
  const Value x = graph.input("x", f32, {});
  EXPECT_FAILS(Errc::already_exists, "\"x\"", graph.variable("x", scalar(1.F)));
  EXPECT_FAILS(Errc::already_exists, "\"x\"", graph.name("x", x + 1));
  EXPECT_FAILS(Errc::not_found, "\"x\"", graph.find_variable("x"));
  EXPECT_FAILS(Errc::invalid_argument, "name", graph.scope(""));
}

TEST(Graph, AShapeErrorNamesTheOpTheLineAndTheWayOut) {
  const Graph scope = Graph().scope("policy");
  const Value x = scope.input("x", f32, {any_dim, 64});
  const Value w = scope.input("w", f32, {6, 64});
  const int line = __LINE__ + 2;
  try {
    matmul(x, w);
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.what(),
              "shape_mismatch: matmul \"policy/matmul\" (graph_test.cpp:" + std::to_string(line) +
                  "): f32[?, 64] has 64 columns but f32[6, 64] has 6 rows. "
                  "Transposing the second operand would make them fit");
  }
}

TEST(Graph, AnErrorInsideACompositeOpHasTheCallersLine) {
  const Graph graph;
  const Value x = graph.input("x", f32, {2, 3});
  const Value y = graph.input("y", f32, {4});
  const auto here = [](int line) { return "graph_test.cpp:" + std::to_string(line); };
  EXPECT_FAILS(Errc::shape_mismatch, here(__LINE__), mse_loss(x, y));
  EXPECT_FAILS(Errc::shape_mismatch, here(__LINE__), layer_norm(x, y, y));
  EXPECT_FAILS(Errc::shape_mismatch, here(__LINE__), x + y);
}

TEST(Graph, GraphsDoNotMix) {
  const Value a = Graph().input("a", f32, {});
  const Value b = Graph().input("b", f32, {});
  EXPECT_FAILS(Errc::invalid_argument, "different graphs", a + b);
  EXPECT_FAILS(Errc::invalid_argument, "null", a + Value());
}

TEST(Graph, InitialValuesDependOnTheSeedAndTheNameAlone) {
  const auto initial = [](std::uint64_t seed, const char* name, bool after_another) {
    const Graph graph({.seed = seed});
    if (after_another) graph.variable("other", {f32, {9}}, init::normal(0, 1));
    return evaluate(graph.variable(name, {f32, {9}}, init::normal(0, 1)));
  };
  EXPECT_TRUE(is_same(initial(1, "w", false), initial(1, "w", true)));
  EXPECT_FALSE(is_same(initial(1, "w", false), initial(2, "w", false)));
  EXPECT_FALSE(is_same(initial(1, "w", false), initial(1, "v", false)));
}

TEST(Graph, FeedsAreChecked) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 2});
  const Tensor fits = tensor({1.F, 2.F}, {1, 2});
  EXPECT_FAILS(Errc::invalid_argument, "not fed", evaluate(x + 1));
  EXPECT_FAILS(Errc::shape_mismatch, "f32[2]", evaluate(x + 1, {{x, tensor({1.F, 2.F})}}));
  EXPECT_FAILS(Errc::type_mismatch, "i32[1, 2]", evaluate(x + 1, {{x, tensor({1, 2}, {1, 2})}}));
  EXPECT_FAILS(Errc::invalid_argument, "twice", evaluate(x + 1, {{x, fits}, {x, fits}}));
}

TEST(Graph, FeedingAResultCutsTheGraphThere) {
  const Value middle = exp(Graph().input("x", f32, {}));
  EXPECT_EQ(evaluate(middle * 2, {{middle, scalar(4.F)}}).item<float>(), 8);
}

TEST(Graph, AChainOfAHundredThousandOpsNeedsNoDeepStack) {
  const Value x = Graph().input("x", i64, {});
  Value y = x;
  for (int i = 0; i < 100'000; ++i) y = y + x;
  EXPECT_EQ(evaluate(y, {{x, scalar(std::int64_t{2})}}).item<std::int64_t>(), 200'002);
}

TEST(Graph, AnOpCannotAskForMoreScratchThanCanBeAddressed) {
  struct Greedy final : Op {
    std::string_view name() const override { return "greedy"; }
    TensorType infer(const Operands& in) const override { return in[0]; }
    Kernel prepare(const KernelSetup& /*setup*/) const override {
      return {.compute = [](const KernelCall&) {},
              .scratch_bytes = std::numeric_limits<std::int64_t>::max()};
    }
  };
  const Value y = apply_op(std::make_shared<Greedy>(), {Graph().constant(scalar(1.F))});
  EXPECT_FAILS(Errc::out_of_memory, "greedy", evaluate(y));
}

template <class T>
concept NamesAnAxis = requires(Value x, T axis) { max(x, axis); };

TEST(Graph, MistakesThatWouldRunDoNotCompile) {
  static_assert(NamesAnAxis<int> && NamesAnAxis<std::int64_t>);
  static_assert(!NamesAnAxis<double> && !NamesAnAxis<float>);
  static_assert(!std::is_aggregate_v<Variable> && !std::is_constructible_v<Variable, Value>);
}

}  // namespace
}  // namespace troupe::test
