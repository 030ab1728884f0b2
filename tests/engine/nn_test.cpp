#include <gmock/gmock.h>

#include <troupe/autodiff.hpp>
#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "engine/plan/interpreter.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

TEST(Layers, DenseActsOnTheLastAxisAndSharesItsVariables) {
  const Graph graph;
  const nn::Dense layer(graph.scope("dense"), 2, 2, init::constant(3));
  const Value x = graph.constant(tensor({1.F, 2.F, 0.F, 1.F}, {2, 1, 2}));
  EXPECT_TRUE(is_same(evaluate(layer(layer(x))), tensor({54.F, 54.F, 18.F, 18.F}, {2, 1, 2})));
  EXPECT_EQ(graph.variables().size(), 2);
  EXPECT_EQ(layer.weights.name(), "dense/weights");
}

TEST(Layers, Conv2dPassesItsOptionsOn) {
  const Graph graph;
  const nn::Conv2d layer(graph, 2, 1, {3, 3}, {.stride = {2, 2}, .padding = {1, 1}},
                         init::constant(1));
  const Value ones = graph.constant(Tensor::full({f32, {1, 4, 4, 2}}, 1));
  EXPECT_TRUE(is_same(evaluate(layer(ones)), tensor({8.F, 12.F, 12.F, 18.F}, {1, 2, 2, 1})));
}

TEST(Layers, LayerNormStartsAsAPlainNormalisation) {
  const Graph graph;
  const Value y = nn::LayerNorm(graph, 2)(graph.constant(tensor({1.F, 5.F, 9.F, 3.F}, {2, 2})));
  EXPECT_TRUE(is_near(evaluate(y), tensor({-1.F, 1.F, 1.F, -1.F}, {2, 2})));
}

TEST(Layers, BatchNormLearnsRunningStatisticsThatAreNotTrainable) {
  const Graph graph;
  const nn::BatchNorm layer(graph, 1);
  const Value x = graph.constant(tensor({2.F, 6.F}, {2, 1}));
  const auto [output, update] = layer.train(x, 0.5);
  detail::VariableTable variables;
  EXPECT_TRUE(
      is_near(interpret({}, {output, update}, variables, {})[0], tensor({-1.F, 1.F}, {2, 1})));

  const auto after =
      interpret({}, {layer.running_mean, layer.running_variance, layer(x)}, variables, {});
  EXPECT_EQ(after[0].item<float>(), 2);
  EXPECT_EQ(after[1].item<float>(), 4.5);
  EXPECT_TRUE(is_near(after[2], tensor({0.F, 4 / std::sqrt(4.5F)}, {2, 1})));
  EXPECT_EQ(graph.trainable_variables().size(), 2);
}

TEST(Layers, EmbeddingAddsUpTheGradientsOfRepeatedRows) {
  const Graph graph;
  const nn::Embedding layer(graph, 3, 2);
  const Value rows = layer(graph.constant(tensor({2, 0, 2})));
  EXPECT_TRUE(is_same(evaluate(rows).rows(0, 1), evaluate(layer.table).rows(2, 3)));
  EXPECT_THAT(as_doubles(evaluate(gradients(sum(rows), {layer.table})[0])),
              ElementsAre(1, 1, 0, 0, 2, 2));
}

}  // namespace
}  // namespace troupe::test
