#include <troupe/troupe.hpp>

#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

class NarrowTypes : public OnDevice {
 protected:
  using Function = std::function<Value(const Value&)>;

  Tensor in_graph(const Function& function, const Tensor& x) {
    const Graph own;
    const Value input = own.input("x", x.dtype(), x.shape());
    const Value y = function(input);
    return Session(runtime, own, {.device = device}).run({{input, x}}, y);
  }

  Tensor on_arrays(const Function& function, const Tensor& x) {
    const MemoryScope scope = runtime.memory(device).nest();
    return Array(function(scope.array(x))).read();
  }

  static Tensor halves(const std::vector<double>& values) {
    return from_doubles(values, {f16, {std::ssize(values)}});
  }

  Graph graph;
  std::mt19937 random{7};
};

TEST_P(NarrowTypes, EveryOpOnHalvesGivesTheRoundedResultOfF32) {
  const auto image = [](const Value& x) { return reshape(x, {1, 4, 4, 2}); };
  const auto row = [](const Value& x) { return reshape(slice(x, {{0, 0, 1}}), {8}); };
  const std::vector<Function> functions{
      [](const Value& x) { return gelu(x); },
      [](const Value& x) { return x / 100'000 * 1000; },
      [](const Value& x) { return clip(x, -0.25, 0.5); },
      [](const Value& x) { return matmul(x, x, {.transpose_b = true}); },
      [](const Value& x) { return softmax(x); },
      [](const Value& x) { return variance(x, 1); },
      [](const Value& x) { return logsumexp(x, 0); },
      [](const Value& x) { return cumsum(x, 1); },
      [](const Value& x) { return pad(exp(x), {1, 0}, {0, 2}, 3); },
      [](const Value& x) { return concat({x, exp(x), full_like(x, 2)}, 0); },
      [](const Value& x) { return gather(x, argmax(x, 0)); },
      [](const Value& x) { return cross_entropy(x, argmax(x, 1)); },
      [](const Value& x) { return attention(unsqueeze(x, 0), unsqueeze(x, 0), unsqueeze(x, 0)); },
      [=](const Value& x) { return layer_norm(x, row(x), row(x)); },
      [=](const Value& x) { return conv2d(image(x), reshape(x, {2, 2, 2, 4})); },
      [=](const Value& x) { return max_pool2d(image(x)); },
      [=](const Value& x) {
        return batch_norm(x, row(x), row(x), row(x), abs(row(x)), {.training = true}).output;
      }};
  for (const DType dtype : {f16, bf16}) {
    const Tensor x = random_tensor(random, {dtype, {4, 8}});
    const double step = dtype == f16 ? 0x1p-10 : 0x1p-7;
    for (const Function& function : functions) {
      SCOPED_TRACE(testing::Message() << to_string(dtype) << ' ' << &function - functions.data());
      const Function in_f32 = [&](const Value& y) { return cast(function(cast(y, f32)), dtype); };
      const Tensor wanted = in_graph(in_f32, x);
      EXPECT_TRUE(is_near(in_graph(function, x), wanted, {step, 0}));
      EXPECT_TRUE(is_near(on_arrays(function, x), wanted, {4 * step, 4 * step}));

      const auto slope_of = [](const Function& f) {
        return [&f](const Value& y) { return gradients(sum(sin(f(y))), {y})[0]; };
      };
      EXPECT_TRUE(is_near(in_graph(slope_of(function), x), in_graph(slope_of(in_f32), x),
                          {32 * step, 32 * step}));
    }
  }
}

TEST_P(NarrowTypes, AChainInAGraphIsRoundedOnceButACastAlwaysRounds) {
  const Tensor x = halves({2048});
  EXPECT_TRUE(is_same(in_graph([](const Value& y) { return y + 1 + 1; }, x), halves({2050})));
  EXPECT_TRUE(is_same(on_arrays([](const Value& y) { return y + 1 + 1; }, x), x));
  EXPECT_TRUE(
      is_same(in_graph([](const Value& y) { return cast(y + 1, f32); }, x), tensor({2048.F})));
  EXPECT_TRUE(is_same(in_graph([](const Value& y) { return equal(y + 1, y); }, x), tensor({true})));
  const Function through_f16 = [](const Value& y) { return cast(cast(y, f16) - 2048, f32); };
  EXPECT_TRUE(is_same(in_graph(through_f16, tensor({2049.F})), tensor({0.F})));
}

TEST_P(NarrowTypes, AMeanOfManyHalvesDoesNotOverflow) {
  const Tensor x = Tensor::full({f16, {70'000}}, 3);
  const Function average = [](const Value& y) { return mean(y); };
  EXPECT_TRUE(is_same(in_graph(average, x), scalar(Float16(3))));
  EXPECT_TRUE(is_same(on_arrays(average, x), scalar(Float16(3))));
}

TEST_P(NarrowTypes, AValueInsideAChainCanBeFedAndHasAGradient) {
  const Value x = graph.input("x", f16, {1});
  const Value middle = x + 1;
  const Value y = sum(reshape(middle, {1, 1}) * 3);
  const Value slope = gradients(y, {middle})[0];
  const Session session(runtime, graph, {.device = device});
  EXPECT_TRUE(is_same(session.run({{middle, halves({5})}}, y), scalar(Float16(15))));
  EXPECT_TRUE(is_same(session.run({{x, halves({5})}}, slope), halves({3})));
}

TEST_P(NarrowTypes, ALoopCarriesHalves) {
  const Function running_product = [](const Value& x) {
    const Value factor = sum(x) - 4;
    const auto step = [&](const std::vector<Value>& state, const std::vector<Value>& row) {
      return Scanned{{state[0] * row[0] * factor}, {}};
    };
    return scan(step, {full_like(factor, 1)}, {x}).state[0];
  };
  const Tensor x = halves({1, 2, 3});
  EXPECT_TRUE(is_same(in_graph(running_product, x), scalar(Float16(48))));
  const Function slope = [&](const Value& y) { return gradients(running_product(y), {y})[0]; };
  EXPECT_TRUE(is_same(in_graph(slope, x), halves({120, 96, 88})));
}

TEST_P(NarrowTypes, FloatingPointTypesDoNotMix) {
  const Value x = graph.input("x", f16, {2, 2});
  EXPECT_FAILS(Errc::type_mismatch, "f16[2, 2] and f32[2, 2]", x + cast(x, f32));
  EXPECT_FAILS(Errc::type_mismatch, "and bf16[2, 2]", matmul(x, cast(x, bf16)));
  EXPECT_FAILS(Errc::type_mismatch, "different element types", concat({x + x, cast(x, f32)}, 0));
}

TEST_P(NarrowTypes, UniformHalvesStayBelowOne) {
  const Value draws = random_uniform({bf16, {4000}}, {1, graph.constant(scalar<std::int64_t>(0))});
  const Session session(runtime, graph, {.device = device});
  EXPECT_EQ(session.run({}, max(draws)).item<BFloat16>(), 1 - 0x1p-8);
}

TEST_P(NarrowTypes, VariablesOfAnyTypeCanBeChangedButOnlyWideOnesTrained) {
  for (const DType dtype : {f16, bf16, i8, u64}) {
    const Graph own;
    const Variable v = own.variable("v", {dtype, {3}}, init::constant(2));
    const Session session(runtime, own, {.device = device});
    session.run({}, assign_add(v, 3));
    session.run({}, assign(v, v * v));
    EXPECT_TRUE(is_same(session.run({}, Value(v)), Tensor::full(v.type(), 25)));
  }
  const Variable w = graph.variable("w", {f16, {3}}, init::normal(0, 1));
  EXPECT_FAILS(Errc::type_mismatch, "Make it f32", optim::Optimizer(graph, {w}, optim::Sgd{}));
}

TEST_P(NarrowTypes, IntegersWrapAround) {
  const Function twice = [](const Value& x) { return x + x; };
  EXPECT_TRUE(is_same(in_graph(twice, scalar<std::int8_t>(100)), scalar<std::int8_t>(-56)));
  EXPECT_TRUE(
      is_same(on_arrays([](const Value& x) { return x * x; }, scalar<std::uint16_t>(65'535)),
              scalar<std::uint16_t>(1)));
  constexpr std::uint64_t most = ~std::uint64_t{0};
  EXPECT_TRUE(
      is_same(in_graph([](const Value& x) { return (most - x) / 2; }, scalar(std::uint64_t{1})),
              scalar(most / 2)));
  EXPECT_TRUE(
      is_same(in_graph([](const Value& x) { return pow(x, most); }, scalar(std::uint64_t{0})),
              scalar(std::uint64_t{0})));
  EXPECT_FAILS(Errc::type_mismatch, "-1 does not fit in u64", graph.input("a", u64, {}) + -1);
  EXPECT_FAILS(Errc::type_mismatch, "does not fit in i64", graph.input("b", i64, {}) + most);
  EXPECT_FAILS(Errc::type_mismatch, "128 does not fit in i8", graph.input("c", i8, {}) + 128);
}

INSTANTIATE_TEST_SUITE_P(Cpu, NarrowTypes, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(NarrowTypes);

}  // namespace
}  // namespace troupe::test
