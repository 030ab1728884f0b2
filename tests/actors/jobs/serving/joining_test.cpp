#include "tests/actors/jobs/serving/batching.hpp"

namespace troupe::test {
namespace {

using testing::Pair;

struct Joining : OnStage {
  Predictor serve(const Signature& signature) const {
    return {runtime, Session(runtime, graph), signature};
  }

  /// Sends the requests together, and expects the answers that the batcher's model gives to each
  /// alone. Returns how many runs they took.
  std::int64_t expect_lone_answers(const Batcher& batcher,
                                   const std::vector<NamedTensors>& requests) const {
    const std::int64_t before = batcher.stats().batches;
    auto answers = several(static_cast<int>(requests.size()),
                           [&](int i) { return batcher.async_run(requests[i], stage.capture()); });
    for (std::size_t i = 0; i < requests.size(); ++i)
      EXPECT_TRUE(are_near(answers[i].get(), batcher.predictor().run(requests[i]))) << i;
    return batcher.stats().batches - before;
  }

  Tensor noise(const Shape& shape) { return random_tensor(random, {f32, shape}); }

  Graph graph = Graph();
  Value x = graph.input("x", f32, {any_dim, any_dim, 2});
  std::mt19937 random{1};
};

STAGE_TEST(Joining, FindsTheAxisOfEachInputAndOutput) {
  const Value start = graph.input("start", f32, {any_dim, 2});
  const Value totals = cumsum(x, 0) + start;
  const Batcher batcher(
      runtime, serve({{{"x", x}, {"start", start}}, {{"y", totals}, {"z", max(totals, 0)}}}),
      {.max_in_flight = 1});
  EXPECT_THAT(batcher.batch_axes().inputs, testing::ElementsAre(Pair("start", 0), Pair("x", 1)));
  EXPECT_THAT(batcher.batch_axes().outputs, testing::ElementsAre(Pair("y", 1), Pair("z", 0)));
  EXPECT_EQ(batcher.batch_axes().obstacle, "");
  const auto request = [&](std::int64_t rows, std::int64_t starts) {
    return NamedTensors{{"x", noise({3, rows, 2})}, {"start", noise({starts, 2})}};
  };
  EXPECT_EQ(expect_lone_answers(batcher, {request(1, 1), request(3, 3), request(2, 2)}), 1);
  // These rely on broadcasting. Joined, their inputs would both have three rows.
  EXPECT_EQ(expect_lone_answers(batcher, {request(2, 1), request(1, 2)}), 2);

  const NamedTensors answer = batcher.run({{"x", noise({3, 2})}, {"start", noise({2})}});
  EXPECT_EQ(answer.at("y").shape(), Shape({3, 2}));
  EXPECT_EQ(answer.at("z").shape(), Shape({2}));
}

STAGE_TEST(Joining, AnalysesEachVersion) {
  const Batcher batcher(runtime, serve({{{"x", x}}, {{"y", x * 2}}}), {.max_in_flight = 1});
  const std::vector<NamedTensors> requests =
      several(3, [&](int) { return NamedTensors{{"x", noise({2, 2, 2})}}; });
  EXPECT_EQ(expect_lone_answers(batcher, requests), 1);
  const NamedTensors empty{{"x", noise({1, 0, 2})}};
  EXPECT_EQ(expect_lone_answers(batcher, {empty, empty}), 2);
  batcher.swap(serve({{{"x", x}}, {{"y", x - mean(x)}}}));
  EXPECT_THAT(batcher.batch_axes().obstacle, testing::HasSubstr("axis 0 of \"x\": sum"));
  EXPECT_EQ(expect_lone_answers(batcher, requests), 3);
  batcher.swap(serve({{{"x", x}}, {{"y", cumsum(x, 0)}}}));
  EXPECT_EQ(expect_lone_answers(batcher, requests), 1);

  batcher.run({{"x", noise({3, 2})}});
  EXPECT_FAILS(Errc::invalid_argument, "one example without axis 1 of \"x\"",
               batcher.swap(serve({{{"x", x}}, {{"y", x * 2}}})));
}

STAGE_TEST(Joining, PadsAnAxisAndTrimsTheAnswers) {
  const Value mask = graph.input("mask", f32, {any_dim, any_dim, 1});
  const Value centre = sum(x * mask, 1) / sum(mask, 1);
  const Predictor encoder = serve({{{"x", x}, {"mask", mask}},
                                   {{"centre", centre},
                                    {"each", transpose(x - unsqueeze(centre, 1), {2, 1, 0})},
                                    {"pairs", matmul(x, x, {.transpose_b = true})},
                                    {"odd", slice(x, {{.axis = 1, .begin = 1, .step = 2}})}}});
  const Batcher batcher(runtime, encoder,
                        {.max_in_flight = 1, .padding = {.fill = {{"x", 7}, {"mask", 0}}}});
  const auto request = [&](std::int64_t rows, std::int64_t length) {
    return NamedTensors{{"x", noise({rows, length, 2})},
                        {"mask", Tensor::full({f32, {rows, length, 1}}, 1)}};
  };
  EXPECT_EQ(expect_lone_answers(batcher, {request(1, 3), request(2, 5), request(1, 1)}), 1);
  // One long request must not make all the others as slow as itself.
  EXPECT_EQ(expect_lone_answers(batcher, {request(3, 2), request(1, 50), request(1, 3)}), 2);
  NamedTensors uneven = request(1, 4);
  uneven["mask"] = Tensor::full({f32, {1, 1, 1}}, 1);
  EXPECT_EQ(expect_lone_answers(batcher, {uneven, request(1, 5)}), 2);
}

STAGE_TEST(Joining, RefusesPaddingThatDoesNotFitTheModel) {
  const Predictor same = serve({{{"x", x}}, {{"y", x}}});
  const auto padded = [&](const BatchPadding& padding, std::optional<int> batch_axis = {}) {
    return Batcher(runtime, same, {.batch_axis = batch_axis, .padding = padding});
  };
  EXPECT_FAILS(Errc::not_found, "no input \"z\"", padded({.fill = {{"z", 0}}}));
  EXPECT_FAILS(Errc::invalid_argument, "axis 2 of x", padded({.axis = 2, .fill = {{"x", 0}}}));
  EXPECT_FAILS(Errc::invalid_argument, "axis 1 of x", padded({.fill = {{"x", 0}}}, 1));
  EXPECT_EQ(padded({.axis = 0, .fill = {{"x", 0}}}).batch_axes().inputs.at("x"), 1);
}

LONG_STAGE_TEST(Joining, JoinsTheRequestsOfExportedModels) {
  for (const char* name :
       {"mlp", "resnet", "lstm_classifier", "ppo_policy", "transformer_encoder"}) {
    SCOPED_TRACE(name);
    const ExportedModel exported(name);
    const Batcher batcher(runtime, Predictor(runtime, exported.model), {.max_in_flight = 1});
    EXPECT_EQ(batcher.batch_axes().obstacle, "");
    EXPECT_EQ(expect_lone_answers(batcher,
                                  {rows_of(exported.inputs, 1, 2), rows_of(exported.inputs, 0, 2)}),
              1);
  }
}

LONG_STAGE_TEST(Joining, PadsTheSentencesOfAnExportedTransformer) {
  const Batcher batcher(
      runtime, Predictor(runtime, ExportedModel("transformer_encoder").model),
      {.max_in_flight = 1, .padding = {.fill = {{"input_ids", 0}, {"attention_mask", 0}}}});
  const auto sentence = [&](int i) {
    const TensorType type{i64, {1, 3 + i}};
    return NamedTensors{{"input_ids", random_tensor(random, type, 1, 9)},
                        {"attention_mask", Tensor::full(type, 1)}};
  };
  EXPECT_EQ(expect_lone_answers(batcher, several(4, sentence)), 1);
}

}  // namespace
}  // namespace troupe::test
