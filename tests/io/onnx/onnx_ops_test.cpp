// The ops and the forms of ops that ONNX 1.12's node tests leave out.
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "engine/ops/cumulative.hpp"
#include "engine/ops/matrices.hpp"
#include "engine/ops/signal.hpp"
#include "tests/io/onnx/one_node.hpp"
#include "tests/io/onnx/written_model.hpp"

namespace troupe::test {
namespace {

struct OpFamily {
  explicit OpFamily(const std::string& name)
      : model(read_onnx(data_file("onnx_ops/" + name + ".onnx"))),
        inputs(read_npz(data_file("onnx_ops/" + name + ".in.npz"))),
        outputs(read_npz(data_file("onnx_ops/" + name + ".out.npz"))) {}

  OnnxModel model;
  NamedTensors inputs;
  NamedTensors outputs;
};

class OnnxOpFamilies : public testing::TestWithParam<std::string> {
 protected:
  static constexpr Tolerance tolerance{1e-4, 2e-5};

  Runtime runtime{{.threads = 2}};
  OpFamily family{GetParam()};
};

TEST_P(OnnxOpFamilies, AreRightWithOpenAxes) {
  EXPECT_TRUE(
      are_near(Predictor(runtime, family.model).run(family.inputs), family.outputs, tolerance));
}

TEST_P(OnnxOpFamilies, AreRightWithKnownShapesAndWithConstants) {
  for (const bool are_constant : {false, true}) {
    const Graph graph;
    OnnxImportOptions options;
    for (const auto& [name, x] : family.inputs)
      options.inputs.push_back(
          {name, are_constant ? graph.constant(x) : graph.input(name, x.dtype(), x.shape())});
    Signature signature = import_onnx(graph, family.model, options);
    if (are_constant) signature.inputs.clear();
    const Predictor predictor(runtime, Session(runtime, graph), signature);
    EXPECT_TRUE(are_near(predictor.run(are_constant ? NamedTensors() : family.inputs),
                         family.outputs, tolerance));
  }
}

INSTANTIATE_TEST_SUITE_P(, OnnxOpFamilies,
                         testing::Values("attention", "state_space", "signal", "sampling",
                                         "volumes", "pooling", "integers", "opset_29", "opset_1",
                                         "sequences"),
                         [](const auto& test) { return test.param; });

TEST(OnnxOps, AreWrittenAgainWhereOpset17HasAForm) {
  const Runtime runtime({.threads = 1});
  for (const std::string name : {"attention", "signal", "sampling", "pooling"}) {
    const OpFamily family(name);
    const Graph graph;
    const Signature signature = import_onnx(graph, family.model);
    WrittenModel written(runtime, signature,
                         Session(runtime, graph).variables().snapshot(graph.variables()), name);
    EXPECT_TRUE(written.gives(family.inputs, family.outputs, {1e-4, 2e-5})) << name;
  }
}

TEST(OnnxOps, AFourierTransformOfAnyLengthIsItsDefinition) {
  std::mt19937 random(1);
  for (const std::int64_t length : {1, 2, 3, 8, 30, 49, 61, 67, 134, 400, 512}) {
    const Tensor x = random_tensor(random, {f64, {2, length, 2}});
    const auto* signals = reinterpret_cast<const std::complex<double>*>(x.values<double>().data());
    std::vector<double> wanted;
    for (std::int64_t at = 0; at < 2 * length; ++at) {
      std::complex<double> total;
      for (std::int64_t i = 0; i < length; ++i) {
        const double turns = static_cast<double>(at * i % length) / static_cast<double>(length);
        total +=
            signals[(at / length * length) + i] * std::polar(1., -2 * std::numbers::pi * turns);
      }
      wanted.insert(wanted.end(), {total.real(), total.imag()});
    }
    EXPECT_TRUE(is_near(evaluate(detail::fourier_transform(Graph().constant(x))),
                        tensor(wanted, x.shape()), {1e-11, 1e-11}))
        << length;
  }
}

TEST(OnnxOps, TransformsAndRunningProductsHaveGradients) {
  std::mt19937 random(2);
  const auto matches = [&](const Tensor& x, const std::function<Value(const Value&)>& function) {
    return testkit::gradients_match([&](const auto& in) { return function(in[0]); }, {x});
  };
  EXPECT_TRUE(matches(random_tensor(random, {f64, {2, 11, 1}}), [](const Value& x) {
    return detail::fourier_transform(detail::frames_of(x, 5, 3), {.is_one_sided = true});
  }));
  EXPECT_TRUE(matches(random_tensor(random, {f64, {6, 2}}), [](const Value& x) {
    return detail::fourier_transform(x, {.is_inverse = true});
  }));
  EXPECT_TRUE(matches(tensor({2., -3., .5, 4., 2., 0., 3., 0.}, {2, 4}),
                      [](const Value& x) { return detail::cumulative_product(x, 1); }));
  EXPECT_TRUE(matches(random_tensor(random, {f64, {4, 2}}),
                      [](const Value& x) { return detail::cumulative_logsumexp(x, 0); }));
}

TEST(OnnxOps, ALargeDeterminantAndALargeGroupedProductAreRightInPieces) {
  const Runtime runtime({.threads = 2});
  const Graph graph;
  const Session session(runtime, graph);
  // The identity with its rows in reverse order, plus a matrix of ones. Reversing 130 rows takes an
  // odd number of swaps, and the ones add 130 to one eigenvalue.
  const Value at = graph.constant(
      Tensor::generate<float>({130}, [](auto out) { std::iota(out.begin(), out.end(), 0.F); }));
  const Value matrix = cast(equal(unsqueeze(at, 1) + at, 129), f32) + 1;
  EXPECT_TRUE(is_near(session.run({}, detail::determinant(broadcast_to(matrix, {2, 130, 130}))),
                      tensor({-131.F, -131.F}), {1e-6, 0}));

  std::mt19937 random(3);
  const Value a = graph.constant(random_tensor(random, {f32, {260, 9}}));
  const Value weights = graph.constant(random_tensor(random, {f32, {3, 9, 150}}));
  const Value groups = cast(concat({at, at}, 0) / 50, i64);
  const Tensor wanted =
      session.run({}, squeeze(matmul(unsqueeze(a, 1), gather(weights, groups)), 1));
  EXPECT_TRUE(is_near(session.run({}, detail::grouped_matmul(a, weights, groups, false)), wanted,
                      {1e-5, 1e-5}));
  EXPECT_TRUE(is_near(
      session.run({}, detail::grouped_matmul(a, transpose(weights, {0, 2, 1}), groups, true)),
      wanted, {1e-5, 1e-5}));
}

/// Its parameter says whether the operands are fed.
class OnnxEdges : public testing::TestWithParam<bool> {
 protected:
  static Tensor ones(const Shape& shape, DType dtype = f32) {
    return Tensor::full({dtype, shape}, 1);
  }
  static Tensor longs(std::initializer_list<std::int64_t> values) { return tensor(values); }
  static Tensor one(std::int64_t value) { return scalar(value); }
  static detail::onnx::Attribute numbers(detail::Dims values) {
    return {.integers = std::move(values)};
  }

  static Tensor run(const std::string& op, const std::vector<Tensor>& operands,
                    detail::onnx::NamedAttributes attributes = {}) {
    return run_node({.op = op, .attributes = std::move(attributes)}, operands, GetParam(), 29);
  }
};

TEST_P(OnnxEdges, AttentionRefusesOperandsThatDoNotFit) {
  const Tensor x = ones({1, 2, 3, 4});
  EXPECT_FAILS(Errc::shape_mismatch, "number of heads",
               run("Attention", std::vector(3, ones({1, 3, 4}))));
  EXPECT_FAILS(Errc::shape_mismatch, "given together", run("Attention", {x, x, x, {}, x}));
  EXPECT_FAILS(Errc::shape_mismatch, "mask is longer", run("Attention", {x, x, x, ones({3, 4})}));
  EXPECT_FAILS(Errc::shape_mismatch, "must be a multiple",
               run("Attention", {ones({1, 3, 3, 4}), x, x}, {{"softcap", {.reals = {1}}}}));
  EXPECT_FAILS(Errc::shape_mismatch, "an angle for each pair",
               run("RotaryEmbedding", {x, ones({1, 3, 1}), ones({1, 3, 1})}));
  for (const std::int64_t start : {-1, 2})
    EXPECT_FAILS(Errc::invalid_argument, "outside an axis of length 3",
                 run("TensorScatter", {x, ones({1, 2, 2, 4}), longs({start})}));
  EXPECT_FAILS(Errc::invalid_argument, "index -1 is outside",
               run("GroupedMatMul", {ones({1, 2}), ones({2, 2, 2}), longs({-1}).reshape({1, 1})}));
}

TEST_P(OnnxEdges, SignalOpsRefuseLengthsThatCannotBe) {
  EXPECT_FAILS(Errc::shape_mismatch, "length 1 or 2", run("DFT", {ones({1, 4, 3})}));
  EXPECT_FAILS(Errc::shape_mismatch, "must be positive", run("DFT", {ones({1, 4, 1}), one(0)}));
  EXPECT_FAILS(Errc::shape_mismatch, "cannot be the last",
               run("DFT", {ones({1, 4, 1}), {}, one(2)}));
  EXPECT_FAILS(Errc::shape_mismatch, "must be positive", run("STFT", {ones({1, 4, 1}), one(0)}));
  EXPECT_FAILS(Errc::shape_mismatch, "must fit in the signal",
               run("STFT", {ones({1, 4, 1}), one(1), ones({5})}));
  EXPECT_FAILS(Errc::shape_mismatch, "as long as a frame",
               run("STFT", {ones({1, 4, 1}), one(1), ones({1}), one(2)}));
}

TEST_P(OnnxEdges, SamplingTakesAnyCoordinatesButNoMissingImage) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Tensor image = ones({1, 1, 2, 2});
  const Tensor grid = tensor({NAN, 0.F, infinity, 0.F, 0.F, -1e30F}, {1, 1, 3, 2});
  EXPECT_TRUE(is_same(run("GridSample", {image, grid}), Tensor::full({f32, {1, 1, 1, 3}}, 0)));
  EXPECT_TRUE(is_same(run("GridSample", {image, grid}, {{"padding_mode", {.texts = {"border"}}}}),
                      tensor({0.F, 1.F, 1.F}, {1, 1, 1, 3})));
  const Tensor regions = tensor({-1e9F, -1e9F, 1e9F, 1e9F, 0.F, 0.F, infinity, NAN}, {2, 4});
  EXPECT_TRUE(is_near(run("RoiAlign", {image, regions, longs({0, 0})}),
                      Tensor::full({f32, {2, 1, 1, 1}}, 0), {0, 1e-9}));
  EXPECT_EQ(run("RoiAlign", {image, ones({0, 4}), ones({0}, i64)}).shape(), Shape({0, 1, 1, 1}));
  EXPECT_FAILS(Errc::invalid_argument, "index 1 is outside",
               run("RoiAlign", {image, regions, longs({0, 1})}));
  EXPECT_FAILS(Errc::shape_mismatch, "does not fit",
               run("GridSample", {image, ones({2, 1, 1, 2})}));
}

TEST_P(OnnxEdges, OtherOpsRefuseWhatTheStandardForbids) {
  EXPECT_FAILS(Errc::shape_mismatch, "not square", run("Det", {ones({2, 3})}));
  EXPECT_FAILS(Errc::type_mismatch, "f32", run("BitwiseAnd", {ones({1}), ones({1})}));
  EXPECT_FAILS(Errc::type_mismatch, "the size of i64",
               run("BitCast", {ones({1})}, {{"to", numbers({7})}}));
  EXPECT_FAILS(Errc::shape_mismatch, "does not take the words",
               run("Unpack", {ones({2}, u8), one(6)}, {{"bits", numbers({3})}}));
  EXPECT_FAILS(
      Errc::shape_mismatch, "63 bits",
      run("Pack", {ones({2}, u8)}, {{"radix", numbers({2})}, {"group_size", numbers({63})}}));
  EXPECT_FAILS(Errc::invalid_argument, "index 2 is outside",
               run("MaxUnpool", {ones({1, 1, 1}), longs({2}).reshape({1, 1, 1})},
                   {{"kernel_shape", numbers({2})}}));
  EXPECT_FAILS(Errc::shape_mismatch, "ratio must be in",
               run("Dropout", {ones({1}), scalar(1.F), scalar(true)}));
}

TEST_P(OnnxEdges, UniqueTakesEveryNanForOneValueAndMayFindNothing) {
  const Tensor found = run("Unique", {tensor({NAN, 2.F, NAN, -1.F, 2.F})});
  ASSERT_EQ(found.shape(), Shape{3});
  EXPECT_TRUE(is_same(found.rows(0, 2), tensor({-1.F, 2.F})));
  EXPECT_EQ(run("Unique", {ones({0})}).shape(), Shape{0});
}

TEST_P(OnnxEdges, TheLikeliestClassKeepsItsSmallLogProbability) {
  for (const std::int64_t classes : {2, 37}) {
    std::vector logits(classes, -20.F);
    logits[0] = 0;
    const double wanted = -static_cast<double>(classes - 1) * std::exp(-20.);
    EXPECT_NEAR(run("LogSoftmax", {tensor(logits, {classes})}).values<float>()[0] / wanted, 1,
                1e-5);
  }
}

INSTANTIATE_TEST_SUITE_P(, OnnxEdges, testing::Bool());

TEST(OnnxOps, AReshapeInfersALengthBesideAnEmptyAxis) {
  EXPECT_EQ(run_node({.op = "Reshape"},
                     {Tensor::full({f32, {0, 3, 4}}, 0), tensor<std::int64_t>({0, -1})}, false, 21)
                .shape(),
            Shape({0, 12}));

  const detail::onnx::NodeProto node{.op = "Reshape"};
  detail::onnx::ImportBudget budget({});
  detail::onnx::ValueFolder folder(budget);
  const Value x = Graph().input("x", f32, {any_dim, 3, 4});
  const Value sizes = detail::vector_of(detail::Sizes{detail::size_along(x, 0), -1}, x);
  const Value y = detail::onnx::find_converter("Reshape")
                      ->convert({node, 21, x.graph(), {x, sizes}, folder, budget})[0]
                      .values[0];
  for (const std::int64_t rows : {0, 2})
    EXPECT_EQ(evaluate(y, {{x, Tensor::full({f32, {rows, 3, 4}}, 0)}}).shape(), Shape({rows, 12}));
}

}  // namespace
}  // namespace troupe::test
