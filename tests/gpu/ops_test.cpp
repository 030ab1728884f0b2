#include <troupe/rl/targets.hpp>

#include "engine/ops/internal.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/models.hpp"
#include "tests/support/random_graph.hpp"

namespace troupe::test {
namespace {

/// Compares a GPU's results with the CPU's, for values that are built on `input`.
class GpuOps : public OnDevice {
 protected:
  Value input(const Tensor& value) {
    const Value fed = graph.input(std::to_string(feeds.size()), value.dtype(), value.shape());
    return feeds.emplace_back(Feed{fed, value}).value;
  }
  Value input(const TensorType& type, double low = -1, double high = 1) {
    return input(random_tensor(random, type, low, high));
  }
  /// `y`, and its gradients for random weights.
  std::vector<Value> with_gradients(const Value& y, const std::vector<Value>& xs) {
    std::vector<Value> all = gradients(y, xs, input(y.type()));
    all.push_back(y);
    return all;
  }

  /// Runs `fetches` three times on the GPU, since the third run replays a CUDA graph.
  void expect_as_on_cpu(const std::vector<Value>& fetches, Tolerance tolerance = {1e-4, 1e-5}) {
    const std::vector<Tensor> wanted = Session(runtime, graph).run(feeds, fetches);
    for (const bool optimize : {true, false}) {
      const Session session(runtime, graph, {.optimize = optimize, .device = device});
      const std::vector<Tensor> got = session.run(feeds, fetches);
      session.run(feeds, fetches);
      const std::vector<Tensor> again = session.run(feeds, fetches);
      for (std::size_t i = 0; i < got.size(); ++i) {
        EXPECT_TRUE(is_near(got[i], wanted[i], tolerance)) << i << ' ' << fetches[i].name();
        EXPECT_TRUE(is_same(again[i], got[i])) << i << ' ' << fetches[i].name();
      }
      EXPECT_THAT(ops_elsewhere(session.plans(), device), testing::IsEmpty());
    }
  }

  std::mt19937 random{7};
  Graph graph;
  Feeds feeds;
};

TEST_P(GpuOps, FunctionsAgreeAtTheEdges) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const std::vector<double> edges{0,   -0.0, 0.5, -0.5,     1,         -1,
                                  2.5, -3,   80,  infinity, -infinity, std::nan("")};
  for (const DType dtype : {f32, f64}) {
    const Value x = input(from_doubles(edges, {dtype, {std::ssize(edges)}}));
    const Value column = unsqueeze(x, 1);
    std::vector<Value> all{column + x,
                           column - x,
                           column * x,
                           column / x,
                           pow(column, x),
                           maximum(column, x),
                           minimum(column, x),
                           less(column, x),
                           less_equal(column, x),
                           equal(column, x),
                           not_equal(column, x),
                           detail::float_remainder(column, x),
                           max(x),
                           min(x),
                           argmax(x, 0)};
    for (int kind = 0; kind <= static_cast<int>(kernels::Unary::atanh); ++kind)
      all.push_back(detail::apply_unary(static_cast<kernels::Unary>(kind), x));
    for (const DType to : all_dtypes()) all.push_back(cast(x, to));
    expect_as_on_cpu(all);
  }
}

TEST_P(GpuOps, IntegersWrapAndBooleansReduce) {
  for (const DType dtype : {i32, i64, u8}) {
    const Value a = input({dtype, {5, 70}}, dtype == u8 ? 0 : -2e9, dtype == u8 ? 255 : 2e9);
    const Value b = input({dtype, {70}}, 1, 100);
    const Value mask = less(a, b);
    expect_as_on_cpu({a + a,
                      a - b,
                      a * a,
                      a / b,
                      a / -b,
                      pow(a, b),
                      pad(b, {1}, {2}, (std::int64_t{1} << 60) + 1),
                      -a,
                      abs(a),
                      sign(a),
                      square(a),
                      relu(a),
                      sum(a, 1),
                      max(a, 0),
                      min(a),
                      cumsum(a, 1),
                      argmax(a, 1),
                      matmul(a, b),
                      where(mask, a, b),
                      max(mask, 1),
                      min(mask, 0),
                      maximum(mask, equal(a, b)),
                      transpose(mask, {1, 0}),
                      cast(a, f64)},
                     {0, 0});
  }
}

TEST_P(GpuOps, LongAxesTakeSeveralPasses) {
  const Value x = input({f32, {3, 5000, 2}});
  const Value rows = input({f32, {3, 4200}}, -20, 20);
  expect_as_on_cpu({sum(x), sum(x, 1), max(x, 1), min(x, Axes{0, 1}), softmax(rows),
                    log_softmax(rows), softmax(slice(rows, {{.axis = 1, .end = 33}}))},
                   {1e-4, 1e-4});
}

TEST_P(GpuOps, ProductsBroadcastAndTakeTheirEpilogues) {
  for (const DType dtype : {f32, f64}) {
    const Value a = input({dtype, {2, 1, 3, 4}});
    const Value b = input({dtype, {5, 4, 6}});
    const Value bias = input({dtype, {6}});
    const Value residual = input({dtype, {2, 5, 3, 6}});
    expect_as_on_cpu(
        with_gradients(tanh(relu((matmul(a, b) - bias) * bias + residual)), {a, b, bias}));
    expect_as_on_cpu({matmul(b, b, {.transpose_a = true}), matmul(a, a, {.transpose_b = true})});
  }
}

TEST_P(GpuOps, ImagesWithEveryOption) {
  for (const DType dtype : {f32, f64}) {
    const Value x = input({dtype, {4, 9, 8, 6}});
    const Tensor weights = random_tensor(random, {dtype, {3, 2, 2, 9}});
    const ConvOptions options{.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 3};
    const Value filter = input(weights);
    expect_as_on_cpu(with_gradients(conv2d(x, filter, options), {x, filter}));
    expect_as_on_cpu(with_gradients(conv2d(x, graph.constant(weights), options), {x}));
    const Value tied = cast(cast(x * 2, i32), dtype) + x - stop_gradient(x);
    for (const bool flag : {false, true}) {
      const PoolOptions window{.window = {3, 2},
                               .stride = Size2d{2, 3},
                               .padding = {1, 0},
                               .ceil_mode = flag,
                               .count_padding = flag};
      const PoolOptions overhang{.window = {2, 3}, .ceil_mode = true, .count_padding = flag};
      for (const PoolOptions& pool : {window, overhang}) {
        expect_as_on_cpu(with_gradients(max_pool2d(tied, pool), {x}));
        expect_as_on_cpu(with_gradients(avg_pool2d(x, pool), {x}));
      }
    }
  }
}

TEST_P(GpuOps, EmptyOperandsGiveWhatTheyDoOnTheCpu) {
  const Value none = input({f32, {3, 0}});
  const Value images = input({f32, {0, 4, 4, 2}});
  const Value filter = input({f32, {3, 3, 2, 2}});
  expect_as_on_cpu({sum(none, 1), matmul(none, none, {.transpose_b = true}) + 1, none * 2,
                    concat({none, input({f32, {3, 2}}), none}, 1), pad(none, {0, 1}, {1, 1}, 7),
                    gradients(sum(conv2d(images, filter)), {filter})[0]});
}

// An empty array has no address, so under UBSan this also finds offsets from a null pointer.
TEST_P(GpuOps, ArraysAddUpToZeroOverAnEmptyAxis) {
  const MemoryScope scope = runtime.memory(device);
  const auto empty = [&](const Shape& shape) { return scope.array(Tensor::full({f32, shape}, 1)); };
  const auto read = [](const Array& array) { return array.read(); };
  const Tensor zeros = Tensor::full({f32, {2, 3}}, 0);
  EXPECT_TRUE(is_same(read(sum(empty({2, 0, 3}), 1)), zeros));
  EXPECT_TRUE(is_same(read(matmul(empty({2, 0}), empty({0, 3}))), zeros));
  EXPECT_TRUE(is_same(read(matmul(empty({0, 2}), empty({0, 3}), {.transpose_a = true})), zeros));
}

TEST_P(GpuOps, RandomNumbersAreTheCpus) {
  const RandomKey key{11, input(scalar(std::int64_t{5}))};
  expect_as_on_cpu({random_uniform({f32, {1001}}, key), random_uniform({f64, {7}}, key)}, {0, 0});
  expect_as_on_cpu({random_normal({f32, {1001}}, key), random_normal({f64, {7}}, key)});
}

TEST_P(GpuOps, ReturnsAreDiscounted) {
  const TensorType steps{f32, {20, 3}};
  const rl::Outcomes outcomes{input(steps), input(steps), input(steps), greater(input(steps), 0.8),
                              greater(input(steps), 0.8)};
  expect_as_on_cpu({rl::gae(outcomes, {0.9, 0.8}).advantage});
}

TEST_P(GpuOps, BadOperandsFailTheRunAsOnTheCpuAndChangeNothing) {
  const Variable table = graph.variable("table", tensor({1.F, 2.F, 3.F}));
  const Value index = graph.input("index", i64, {2});
  const std::vector<Value> step{gather(table, index), 6 / index, assign_add(table, 1)};
  const Session on_cpu(runtime, graph);
  const Session session(runtime, graph, {.device = device});
  for (int round = 0; round < 3; ++round) {
    for (const std::int64_t bad : {3, -4, 0}) {
      const Feeds fed{{index, tensor<std::int64_t>({1, bad})}};
      const Error wanted = Error::blame({}, thrown_by([&] { on_cpu.run(fed, step); }));
      EXPECT_FAILS(Errc::invalid_argument, wanted.message(), session.run(fed, step));
    }
    const auto base = static_cast<float>(round);
    EXPECT_TRUE(is_same(session.run({{index, tensor<std::int64_t>({1, -1})}}, step)[0],
                        tensor({base + 2, base + 3})));
  }
}

TEST_P(GpuOps, RandomGraphsAgreeWithTheCpu) {
  for (unsigned seed = 1; seed < 60; seed += 2) {
    const RandomGraph web(seed);
    const std::vector<Tensor> wanted = Session(runtime, web.graph).run(web.feeds, web.fetches);
    const std::vector<Tensor> got =
        Session(runtime, web.graph, {.device = device}).run(web.feeds, web.fetches);
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(is_near(got[i], wanted[i], {1e-3, 1e-4})) << "seed " << seed << ", fetch " << i;
  }
}

TEST_P(GpuOps, ExportedModelsAreServedWithNoFallback) {
  for (const char* name :
       {"lstm_classifier", "mlp", "ppo_policy", "resnet", "transformer_encoder"}) {
    const ExportedModel exported(name);
    const Predictor predictor(runtime, exported.model, {.device = device});
    for (int run = 0; run < 3; ++run)
      EXPECT_TRUE(are_near(predictor.run(exported.inputs), exported.outputs)) << name;
    EXPECT_THAT(predictor.plans(),
                testing::Contains(testing::Field(&PlanInfo::ops, testing::Not(testing::IsEmpty()))))
        << name;
    EXPECT_THAT(ops_elsewhere(predictor.plans(), device), testing::IsEmpty()) << name;
  }
}

INSTANTIATE_ON_GPUS(GpuOps);

}  // namespace
}  // namespace troupe::test
