#include <troupe/troupe.hpp>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/quantized/quantized.hpp"
#include "tests/support/devices.hpp"

// Each op against its own expansion, at sizes that are divided among threads.
namespace troupe::test {
namespace {

class QuantizedOps : public OnDevice {
 protected:
  Tensor levels(DType dtype, const Shape& shape) {
    return random_tensor(random, {dtype, shape}, dtype == i8 ? -128 : 0, dtype == i8 ? 127 : 255);
  }
  Value constant_levels(DType dtype, const Shape& shape) {
    return graph.constant(levels(dtype, shape));
  }
  Value scales(const Shape& shape) {
    return graph.constant(random_tensor(random, {f32, shape}, 1e-4, 3e-4));
  }

  /// An input whose first axis is open.
  Value fed(const Tensor& value) {
    const Value x = graph.input("x" + std::to_string(feeds.size()), value.dtype(),
                                detail::with_dim(value.shape(), 0, any_dim));
    feeds.push_back({x, value});
    return x;
  }

  static Value expansion_of(const Value& y) {
    const detail::Node& node = detail::node_of(y);
    std::vector<Value> operands;
    operands.reserve(node.inputs.size());
    for (const detail::Node* input : node.inputs) operands.push_back(detail::handle_of(*input));
    return dynamic_cast<const detail::Builtin&>(*node.op).expand(operands)[0];
  }

  void expect_same(const Value& y, const Value& wanted) {
    const Tensor expected = Session(runtime, graph).run(feeds, wanted);
    EXPECT_TRUE(is_same(Session(runtime, graph).run(feeds, y), expected));
    EXPECT_TRUE(is_same(Session(runtime, graph, {.optimize = false}).run(feeds, y), expected));
  }

  const Graph graph;
  Feeds feeds;
  std::mt19937 random{3};
};

TEST_P(QuantizedOps, AConvolutionIsExactInAnyDivision) {
  struct Layer {
    Shape images;
    Shape filter;
    detail::IntegerWindow window;
  };
  for (const auto& [images, filter, window] : {
           Layer{{1, 30, 29, 48}, {3, 3, 48, 40}, {.before = {1, 1}, .after = {1, 1}}},
           Layer{{1, 7, 7, 96}, {3, 3, 96, 200}, {.before = {1, 1}, .after = {1, 1}}},
           Layer{{3, 40, 41, 3},
                 {7, 7, 3, 33},
                 {.stride = {2, 2}, .before = {2, 3}, .after = {3, 2}}},
           Layer{{1, 60, 60, 72}, {3, 3, 1, 72}, {.dilation = {2, 2}, .groups = 72}},
       }) {
    const Value a = fed(levels(u8, images));
    const Value y =
        apply(detail::IntegerProduct{a,
                                     graph.constant(Tensor::full({u8, {}}, images[0] - 1)),
                                     constant_levels(i8, filter),
                                     constant_levels(i8, {filter[3]}),
                                     {},
                                     window,
                                     scales({filter[3]}),
                                     constant_levels(i8, {}),
                                     detail::LevelRange::of(i8)});
    expect_same(y, expansion_of(y));
  }
}

TEST_P(QuantizedOps, AProductOfActivationsPacksItsSecondOperandInEachRun) {
  const Value y =
      apply(detail::IntegerProduct{fed(levels(i8, {3, 2, 70, 65})), constant_levels(i8, {}),
                                   fed(levels(u8, {3, 1, 65, 90})), constant_levels(u8, {})});
  expect_same(y, expansion_of(y));
}

TEST_P(QuantizedOps, AProductWithNoDepthIsItsBias) {
  const Tensor bias = tensor({4, -5});
  const Value y = apply(detail::IntegerProduct{fed(levels(u8, {1, 0})), constant_levels(u8, {}),
                                               constant_levels(i8, {0, 2}), constant_levels(i8, {}),
                                               graph.constant(bias)});
  expect_same(y, graph.constant(bias.reshape({1, 2})));
}

TEST_P(QuantizedOps, NarrowWeightsGiveTheBitsOfTheirWidenedValues) {
  for (const std::int64_t rows : {1, 3, 70}) {
    const Value x = fed(random_tensor(random, {f32, {rows, 200}}));
    const Value bias = scales({330});
    const Value nibbles = detail::unpack(constant_levels(u8, {330, 100}), 4, i8);
    const std::array products{
        detail::weight_product(
            x, {nibbles, scales({330, 7}), graph.constant(Tensor::full({i8, {}}, 1)), 1, 32},
            {true}),
        detail::weight_product(
            x, {constant_levels(u8, {200, 330}), scales({330}), constant_levels(u8, {330}), 1}, {}),
        matmul(x, cast(graph.constant(random_tensor(random, {f16, {200, 330}})), f32)),
        matmul(x, cast(graph.constant(random_tensor(random, {bf16, {330, 200}})), f32),
               {.transpose_b = true})};
    for (const Value& y : products) {
      ASSERT_EQ(detail::node_of(y).op->name(), "weight_matmul");
      expect_same(gelu(y + bias), gelu(expansion_of(y) + bias));
    }
  }
}

TEST_P(QuantizedOps, AProductOfHalvesDoesNotWidenItsConstantWeights) {
  const Value x = fed(random_tensor(random, {bf16, {3, 400}}));
  const Tensor weights = random_tensor(random, {bf16, {400, 320}});
  const Value y = matmul(x, graph.constant(weights));
  expect_same(y, matmul(x, fed(weights)));
  const Session session(runtime, graph);
  session.run(feeds, y);
  EXPECT_EQ(std::ranges::count(ops_elsewhere(session.plans(), Device::cuda()), "weight_matmul"), 1);
}

TEST_P(QuantizedOps, GradientsPassThroughNarrowWeights) {
  const Value x = fed(random_tensor(random, {f32, {5, 40}}));
  const Tensor weights = random_tensor(random, {f16, {40, 30}});
  const Value widened = graph.constant(from_doubles(as_doubles(weights), {f32, {40, 30}}));
  const auto gradient_with = [&](const Value& w) {
    return Session(runtime, graph).run(feeds, gradients(sum(square(matmul(x, w))), {x})[0]);
  };
  EXPECT_TRUE(is_near(gradient_with(cast(graph.constant(weights), f32)), gradient_with(widened),
                      {1e-4, 1e-4}));
}

TEST_P(QuantizedOps, APlanHoldsWeightsOnlyInTheirStoredSize) {
  constexpr std::int64_t side = 1024;
  const Value x = fed(random_tensor(random, {f32, {1, side}}));
  const Value nibbles = detail::unpack(constant_levels(u8, {side, side / 2}), 4, u8);
  const Value y = detail::weight_product(
      x, {nibbles, scales({side, side / 32}), constant_levels(u8, {}), 1, 32}, {true});
  const Session session(runtime, graph);
  session.run(feeds, y);
  EXPECT_EQ(ops_elsewhere(session.plans(), Device::cuda()),
            std::vector<std::string>{"weight_matmul"});
  // Half a byte for each weight, and an eighth for the scales.
  EXPECT_NEAR(static_cast<double>(runtime.memory().live_bytes()), 0.625 * side * side, 30'000);
}

TEST_P(QuantizedOps, QuantizingByRangeCoversTheElementsAndZero) {
  for (const Shape& shape : {Shape{0, 4}, Shape{7}, Shape{300, 170}, Shape{2, 9, 11, 3}}) {
    const Value x = fed(random_tensor(random, {f32, shape}, 0.5, 3));
    const detail::Quantized y = detail::quantize_by_range(x);
    const Value top = shape.size() > 0 ? max(x) : graph.constant(scalar(255.F));
    expect_same(y.scale, top / 255);
    expect_same(y.levels, expansion_of(y.levels));
    expect_same(dequantize(y), cast(y.levels, f32) * y.scale);
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, QuantizedOps, every_isa(), isa_name);

}  // namespace
}  // namespace troupe::test
