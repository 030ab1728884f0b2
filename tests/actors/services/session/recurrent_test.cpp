#include <troupe/testkit/gradient_check.hpp>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "tests/support/devices.hpp"

namespace troupe::test {
namespace {

/// An LSTM or a GRU of two units, on the operands of `recurrent_point`.
Value recurrent_outputs(bool is_lstm, const std::vector<Value>& in, bool reverse) {
  RecurrentOptions options{.hidden = in[2], .lengths = in[4], .reverse = reverse};
  if (is_lstm) options.cell = in[3];
  const RecurrentResult result =
      is_lstm ? lstm(in[0], in[1], options) : gru(in[0], in[1], in[3], options);
  return concat({flatten(result.output), is_lstm ? result.cell : result.hidden}, 1);
}

/// The first hidden state has one row, which serves the whole batch.
std::vector<Tensor> recurrent_point(bool is_lstm) {
  std::mt19937 random(1);
  const std::int64_t width = is_lstm ? 8 : 6;
  const auto real = [&](const Shape& shape) { return random_tensor(random, {f64, shape}); };
  return {real({3, 3, width}), real({2, width}), real({1, 2}),
          real(is_lstm ? Shape{3, 2} : Shape{width}), tensor({2, 0, 3})};
}

TEST(Recurrent, GradientsMatchDifferencesInF64) {
  for (const bool is_lstm : {true, false}) {
    const auto outputs = [&](const auto& in) { return recurrent_outputs(is_lstm, in, is_lstm); };
    EXPECT_TRUE(testkit::gradients_match(outputs, recurrent_point(is_lstm))) << is_lstm;
  }
}

TEST(Recurrent, GradientsCanBeDifferentiatedAgain) {
  for (const bool is_lstm : {true, false}) {
    const auto penalty = [&](const std::vector<Value>& in) {
      const Value loss = sum(square(recurrent_outputs(is_lstm, in, !is_lstm)));
      const std::vector<Value> slopes = gradients(loss, {in[0], in[1], in[2], in[3]});
      return optim::global_norm(slopes);
    };
    EXPECT_TRUE(testkit::gradients_match(penalty, recurrent_point(is_lstm))) << is_lstm;
  }
}

TEST(Recurrent, KeepsTheBatchApartAndNotTime) {
  for (const bool time_major : {false, true}) {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, any_dim, 4});
    const auto [output, hidden, cell] =
        lstm(x, graph.input("w", f32, {1, 4}), {.time_major = time_major});
    const int batch = time_major ? 1 : 0;
    const detail::Node& node = *detail::node_of(output).inputs[0];
    std::vector<detail::Symbolic> in;
    in.reserve(node.inputs.size());
    for (const detail::Node* input : node.inputs) in.push_back(detail::symbolic_of(*input));
    const auto kept = [&](int axis, const Value& result) {
      return dynamic_cast<const detail::Builtin&>(*node.op).kept_axis(
          in, {0, axis, detail::node_of(result).result});
    };
    EXPECT_EQ(kept(batch, output), batch);
    EXPECT_EQ(kept(batch, cell), 0);
    EXPECT_EQ(kept(1 - batch, output), -1);
    EXPECT_EQ(detail::symbolic_of(output).shape[1 - batch], in[0].shape[1 - batch]);
    EXPECT_EQ(detail::symbolic_of(hidden).shape[0], in[0].shape[batch]);
  }
}

TEST(Recurrent, SaysWhichOperandDoesNotFit) {
  const Graph graph;
  const auto ones = [&](const Shape& shape) {
    return graph.constant(Tensor::full({f32, shape}, 1));
  };
  const Value x = ones({3, 5, 8});
  const Value w = ones({2, 8});
  constexpr Errc shape = Errc::shape_mismatch;
  EXPECT_FAILS(shape, "[units, 4 * units]", lstm(x, ones({8, 2})));
  EXPECT_FAILS(shape, "[batch, time, 8]", lstm(ones({5, 8}), w));
  EXPECT_FAILS(shape, "first cell state", lstm(x, w, {.cell = ones({5, 2})}));
  EXPECT_FAILS(shape, "for each row", lstm(x, w, {.lengths = cast(ones({5}), i32)}));
  EXPECT_FAILS(shape, "the bias", gru(ones({3, 5, 6}), ones({2, 6}), ones({2})));
  EXPECT_FAILS(Errc::type_mismatch, "not integers", lstm(x, w, {.lengths = ones({3})}));
  EXPECT_FAILS(Errc::type_mismatch, "element type", lstm(x, cast(w, f64)));
  EXPECT_FAILS(Errc::invalid_argument, "no cell state",
               gru(ones({3, 5, 6}), ones({2, 6}), ones({6}), {.cell = ones({3, 2})}));
  EXPECT_FAILS(Errc::invalid_argument, "needs a unit", nn::Lstm(graph, 2, 0));
}

/// A graph that runs a layer with open batch and time axes, and the gradient of its input.
struct RecurrentModel {
  RecurrentModel(bool is_lstm, std::int64_t units) {
    const RecurrentOptions options{.lengths = lengths, .reverse = true};
    const RecurrentResult result =
        is_lstm ? nn::Lstm(graph, 3, units)(x, options) : nn::Gru(graph, 3, units)(x, options);
    fetches = {result.output, result.hidden, gradients(sum(square(result.output)), {x})[0]};
  }

  Graph graph = Graph();
  Value x = graph.input("x", f32, {any_dim, any_dim, 3});
  Value lengths = graph.input("lengths", i32, {any_dim});
  std::vector<Value> fetches;
};

using RecurrentOnIsa = OnDevice;

TEST_P(RecurrentOnIsa, ARowDependsOnNeitherItsBatchNorTheThreads) {
  std::mt19937 random(2);
  const Tensor x = random_tensor(random, {f32, {101, 40, 3}});
  const Tensor lengths = random_tensor(random, {i32, {101}}, 0, 40);
  for (const bool is_lstm : {true, false}) {
    const RecurrentModel model(is_lstm, 37);
    const std::vector<Tensor> all =
        Session(runtime, model.graph).run({{model.x, x}, {model.lengths, lengths}}, model.fetches);
    const Session serial(runtime, model.graph, {.threads_per_op = 1});
    for (const auto& [begin, end] : {std::pair{0, 1}, {7, 10}, {92, 101}}) {
      const std::vector<Tensor> some =
          serial.run({{model.x, x.rows(begin, end)}, {model.lengths, lengths.rows(begin, end)}},
                     model.fetches);
      for (std::size_t i = 0; i < all.size(); ++i)
        EXPECT_TRUE(is_same(some[i], all[i].rows(begin, end))) << is_lstm << ' ' << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, RecurrentOnIsa, every_isa(), isa_name);

struct RecurrentOnDevice : OnDevice {
  std::vector<Tensor> run(const Tensor& x, const Tensor& lengths) {
    return Session(runtime, model.graph, {.device = device})
        .run({{model.x, x}, {model.lengths, lengths}}, model.fetches);
  }

  const RecurrentModel model{true, 2};
};

TEST_P(RecurrentOnDevice, PaddingReachesNoResult) {
  const auto padded_with = [&](float fill) {
    return run(tensor({1.F, 2.F, 3.F, fill, fill, fill}, {1, 2, 3}), tensor({1}));
  };
  const std::vector<Tensor> clean = padded_with(0);
  const std::vector<Tensor> dirty = padded_with(std::numeric_limits<float>::quiet_NaN());
  for (std::size_t i = 0; i < clean.size(); ++i) EXPECT_TRUE(is_same(dirty[i], clean[i])) << i;
}

TEST_P(RecurrentOnDevice, TakesNoStepsAndNoRows) {
  const std::vector<Tensor> no_steps = run(Tensor::full({f32, {2, 0, 3}}, 1), tensor({0, 0}));
  EXPECT_EQ(no_steps[0].shape(), (Shape{2, 0, 2}));
  EXPECT_TRUE(is_same(no_steps[1], Tensor::full({f32, {2, 2}}, 0)));
  EXPECT_EQ(run(Tensor::full({f32, {0, 4, 3}}, 1), Tensor::full({i32, {0}}, 0))[2].shape(),
            (Shape{0, 4, 3}));
}

TEST_P(RecurrentOnDevice, ALengthOutsideTheTimeAxisFailsTheRun) {
  for (const int length : {-1, 5}) {
    EXPECT_FAILS(Errc::invalid_argument, device.is_cpu() ? "row 1 has the length" : "",
                 run(Tensor::full({f32, {2, 4, 3}}, 1), tensor({4, length})));
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, RecurrentOnDevice, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(RecurrentOnDevice);

/// On a stage, each step runs one piece.
TEST(Recurrent, ALongSequenceYieldsAndCanBeCancelled) {
  testkit::Stage stage;
  const Graph graph;
  const Value x = graph.input("x", f32, {1, any_dim, 4});
  const Value weights = graph.constant(Tensor::full({f32, {1, 4}}, 0));
  const Value count = lstm(x, weights).cell;
  const Session session(stage.runtime(), graph);
  // Every gate is saturated, so the cell state counts the steps.
  const Feeds feeds{{x, Tensor::full({f32, {1, 100'000, 4}}, 30)}};
  EXPECT_EQ(session.run(feeds, count).item<float>(), 100'000);
  const std::int64_t steps = stage.steps();
  ASSERT_GT(steps, 30);

  auto call = session.async_run(feeds, count, stage.capture());
  for (int i = 0; i < 15; ++i) stage.step();
  call.cancel();
  stage.run_until_idle();
  EXPECT_TRUE(is_error(call.error(), Errc::cancelled));
  EXPECT_LT(stage.steps() - steps, 25);
  EXPECT_EQ(session.run(feeds, count).item<float>(), 100'000);
}

}  // namespace
}  // namespace troupe::test
