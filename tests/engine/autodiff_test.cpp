#include <gmock/gmock.h>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "engine/graph/node.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/ops.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

Tensor central_differences(const Value& y, const Value& x, const Tensor& at) {
  constexpr double step = 1e-6;
  std::vector<double> slopes(at.size());
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    const auto moved = [&](double by) {
      std::vector<double> point = as_doubles(at);
      point[i] += by;
      return evaluate(y, {{x, from_doubles(point, at.type())}}).item<double>();
    };
    slopes[i] = (moved(step) - moved(-step)) / (2 * step);
  }
  return from_doubles(slopes, at.type());
}

TEST(Gradients, RefuseAFedResultWhoseLengthsItsOpWouldNotGive) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 8, 8, 8});
  const auto ones = [](const Shape& shape) { return Tensor::full({f32, shape}, 1); };
  for (const Value& y :
       {attention(x, x, x), conv2d(x, graph.constant(ones({1, 1, 8, 8}))), max_pool2d(x),
        avg_pool2d(x), slice(x, {{3, 1, 4}}), gather(x, graph.constant(tensor({1})), 1),
        lstm(reshape(x, {any_dim, 64, 8}), graph.constant(ones({2, 8}))).output}) {
    const Value slope = gradients(sum(sin(y)), {x})[0];
    const Tensor fed = evaluate(y, {{x, ones({2, 8, 8, 8})}});
    EXPECT_TRUE(is_same(evaluate(slope, {{x, ones({2, 8, 8, 8})}, {y, fed}}),
                        evaluate(slope, {{x, ones({2, 8, 8, 8})}})));
    EXPECT_FAILS(Errc::shape_mismatch, "", evaluate(slope, {{x, ones({3, 8, 8, 8})}, {y, fed}}));
  }
}

TEST(Gradients, OfAttentionAreSummedForKeysThatAFeedMakesBroadcast) {
  std::mt19937 random(1);
  const Value x = Graph().input("x", f64, {any_dim, 1, 4, 4});
  const Tensor queries = random_tensor(random, {f64, {3, 1, 4, 4}}, -1, 1);
  const Tensor keys = random_tensor(random, {f64, {1, 1, 4, 4}}, -1, 1);
  const auto slope_for = [&](const Value& k) {
    return evaluate(gradients(sum(sin(attention(x, k, k))), {k})[0], {{x, queries}, {k, keys}});
  };
  EXPECT_TRUE(is_near(slope_for(x * 3), slope_for(x.graph().input("k", f64, keys.shape()))));
}

TEST(Gradients, OfTheMaskOfAttentionWithNoHeadsAreZero) {
  const Value x = Graph().input("x", f32, {1, any_dim, 2, 4});
  const Value k = x.graph().input("k", f32, {1, any_dim, 2, 4});
  const Value mask = x.graph().constant(Tensor::full({f32, {2, 2}}, 0));
  const Tensor none = Tensor::full({f32, {1, 0, 2, 4}}, 0);
  const Value slope = gradients(sum(attention(x, k, k, {.mask = mask})), {mask})[0];
  EXPECT_TRUE(is_same(evaluate(slope, {{x, none}, {k, none}}), Tensor::full({f32, {2, 2}}, 0)));
}

TEST(Gradients, OfGradientsMatchFiniteDifferences) {
  std::mt19937 random(3);
  const Graph graph;
  const Value x = graph.input("x", f64, {any_dim, 3});
  const Tensor at = random_tensor(random, {f64, {3, 3}}, 0.2, 1.5);
  const Value row = sum(x, 0);
  const Value centred = x - 0.8;
  const Value classes = graph.constant(tensor({2, 0, 2}));
  // clang-format off
  const std::vector<Value> results{
      -x, abs(centred), square(x), relu(centred), exp(x), expm1(x), log(x), log1p(x), sqrt(x),
      rsqrt(x), reciprocal(x), sin(x), cos(x), tanh(x), erf(x), sigmoid(x), softplus(x), silu(x),
      leaky_relu(centred), elu(centred), gelu(x), gelu_tanh(x), clip(x, 0.5, 1.2), x + row, x - row,
      x * row, x / row, pow(x, 3), pow(row, x), maximum(x, row / 3), minimum(x, row / 3),
      where(less(x, 1), x * x, row), matmul(x, x), matmul(x, x, {true, false}),
      matmul(x, x, {false, true}), matmul(row, x), mean(x, 1), max(x, 0), variance(x, 1),
      logsumexp(x, 1), cumsum(x, 0), softmax(x, 0), log_softmax(x), cross_entropy(x, classes),
      sigmoid_cross_entropy(x, square(x)), huber_loss(x, -x, 2), layer_norm(x, row, row),
      batch_norm(x, row, row, row, row, {.training = true}).output, transpose(x, {1, 0}),
      concat({x, square(x)}, 0), slice(x, {{.begin = 1}}), pad(x, {1, 0}, {0, 2}),
      gather(x, classes), gather_elements(x, unsqueeze(classes, 1), 1), flatten(x, 0)};
  // clang-format on
  for (const Value& result : results) {
    SCOPED_TRACE(result.name());
    // The sine makes every op's gradient depend on `x`, even a linear op's.
    const Value loss = sum(sin(result));
    const Value first = gradients(loss, {x})[0];
    const Value projection = sum(first * graph.constant(random_tensor(random, at.type())));
    const Value second = gradients(projection, {x})[0];
    EXPECT_TRUE(
        is_near(evaluate(first, {{x, at}}), central_differences(loss, x, at), {1e-5, 1e-7}));
    EXPECT_TRUE(
        is_near(evaluate(second, {{x, at}}), central_differences(projection, x, at), {1e-5, 1e-6}));
  }
}

TEST(Gradients, StopAtStopGradientAndAreZeroWhereNothingDepends) {
  const Graph graph;
  const Value x = graph.constant(tensor({2.F, 3.F}));
  const Value unused = graph.constant(tensor({1.F}));
  const std::vector<Value> slopes = gradients(sum(x * stop_gradient(x)), {x, unused});
  EXPECT_THAT(as_doubles(evaluate(slopes[0])), ElementsAre(2, 3));
  EXPECT_THAT(as_doubles(evaluate(slopes[1])), ElementsAre(0));
}

TEST(Gradients, AreNotAskedOfAnOpWhoseOperandsAreAllStopped) {
  const Value x = Graph().constant(tensor({2.F, 3.F}));
  const Value slope = gradients(sum(x * tap(stop_gradient(x), [] {})), {x})[0];
  EXPECT_THAT(as_doubles(evaluate(slope)), ElementsAre(2, 3));
}

TEST(Gradients, FollowABroadcastThatOnlyTheRunReveals) {
  const Graph graph;
  const Value a = graph.input("a", f32, {any_dim});
  const Value slope = gradients(sum(a * graph.constant(tensor({1.F, 2.F, 4.F}))), {a})[0];
  EXPECT_THAT(as_doubles(evaluate(slope, {{a, tensor({5.F})}})), ElementsAre(7));
  EXPECT_THAT(as_doubles(evaluate(slope, {{a, tensor({5.F, 5.F, 5.F})}})), ElementsAre(1, 2, 4));
}

TEST(Gradients, OfAConcatenationGrowLinearlyWithItsParts) {
  constexpr int count = 2000;
  for (const bool is_open : {false, true}) {
    const Graph graph;
    std::vector<Value> parts;
    Feeds feeds;
    std::vector<double> all;
    for (int i = 0; i < count; ++i) {
      parts.push_back(graph.input(std::to_string(i), f64, {is_open ? any_dim : i % 3}));
      feeds.push_back({parts.back(), Tensor::full({f64, {i % 3}}, i)});
      all.insert(all.end(), i % 3, i);
    }
    const Value slopes = concat(gradients(sum(square(concat(parts, 0))) / 2, parts), 0);
    EXPECT_EQ(as_doubles(evaluate(slopes, feeds)), all);

    std::size_t edges = 0;
    for (const detail::Node* node : detail::ancestry(std::array{&detail::node_of(slopes)}))
      edges += node->inputs.size();
    EXPECT_LT(edges, 20 * count);
  }
}

TEST(Gradients, OfAConcatenationOfOpenPartsHaveGradients) {
  const Graph graph;
  const Value a = graph.input("a", f32, {any_dim});
  const Value b = graph.input("b", f32, {any_dim});
  const Value first = gradients(sum(pow(concat({a, b, a}, 0), 3)), {b})[0];
  const Value weights = b * 2;
  const Value second = gradients(first, {b}, weights)[0];
  const Value again = gradients(second, {weights}, full_like(b, 1))[0];
  const Feeds feeds{{a, tensor({5.F})}, {b, tensor({1.F, 2.F})}};
  EXPECT_TRUE(is_near(evaluate(second, feeds), tensor({12.F, 48.F})));
  EXPECT_TRUE(is_near(evaluate(again, feeds), tensor({6.F, 12.F})));
}

TEST(Gradients, PassThroughCastsBetweenFloatingTypesOnly) {
  const Value x = Graph().constant(tensor({2.5F}));
  const Value y = cast(x, f64) * cast(cast(x, i32), f64);
  EXPECT_TRUE(is_same(evaluate(gradients(y, {x})[0]), tensor({2.F})));
}

TEST(Gradients, AreRefusedWithTheReason) {
  const Graph graph;
  const Value x = graph.input("x", f32, {2});
  EXPECT_FAILS(Errc::shape_mismatch, "not a scalar", gradients(x, {x}));
  EXPECT_FAILS(Errc::invalid_argument, "\"n\"", gradients(sum(x), {graph.input("n", i32, {})}));
  EXPECT_FAILS(Errc::no_gradient, "probe", gradients(sum(tap(x, [] {})), {x}));
}

}  // namespace
}  // namespace troupe::test
