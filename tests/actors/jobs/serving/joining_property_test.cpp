#include "tests/actors/jobs/serving/random_model.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

/// Most requests have 2 on their other open axes, and equal rows in all inputs, so that they can
/// be joined.
NamedTensors random_request(std::mt19937& random, const Batcher& batcher) {
  const auto usually = [&](std::int64_t length) {
    return random() % 16 == 0 ? static_cast<std::int64_t>(random() % 4) : length;
  };
  const auto rows = static_cast<std::int64_t>(1 + (random() % 2));
  NamedTensors request;
  const Predictor model = batcher.predictor();
  for (const Port& port : model.inputs()) {
    const int batch_axis = batcher.batch_axes().inputs.at(port.name);
    const Shape declared = port.shape.value_or(Shape());
    std::vector<std::int64_t> lengths(declared.dims().begin(), declared.dims().end());
    for (int axis = 0; axis < declared.rank(); ++axis) {
      if (lengths[axis] == any_dim) lengths[axis] = usually(axis == batch_axis ? rows : 2);
    }
    request[port.name] = random_tensor(random, {f64, Shape(lengths)});
  }
  return request;
}

/// Returns whether some requests were answered from a joined run.
bool expect_joined_answers_to_be_lone_ones(testkit::Stage& stage, std::mt19937& random,
                                           const Batcher& batcher, int count) {
  const std::vector<NamedTensors> requests =
      several(count, [&](int) { return random_request(random, batcher); });
  const BatcherStats before = batcher.stats();
  auto answers =
      several(count, [&](int i) { return batcher.async_run(requests[i], stage.capture()); });
  for (int i = 0; i < count; ++i) {
    NamedTensors alone;
    NamedTensors joined;
    const bool fails_alone =
        thrown_by([&] { alone = batcher.predictor().run(requests[i]); }) != nullptr;
    EXPECT_EQ(thrown_by([&] { joined = answers[i].get(); }) != nullptr, fails_alone);
    EXPECT_TRUE(are_near(joined, alone, {1e-9, 1e-9}));
  }
  const BatcherStats after = batcher.stats();
  return after.batches - before.batches < after.succeeded - before.succeeded;
}

TEST(RandomModels, JoinedAnswersEqualLoneOnes) {
  constexpr int models = 1500;
  int joined = 0;
  int refused = 0;
  for (int seed = 0; seed < models && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const RandomModel model(random);
    testkit::Stage stage;
    const Runtime& runtime = stage.runtime();
    const Batcher batcher(runtime,
                          Predictor(runtime, Session(runtime, model.graph), model.signature),
                          {.max_in_flight = 1});
    if (!batcher.batch_axes().obstacle.empty()) {
      ++refused;
      continue;
    }
    // A batch of two single rows is as long as the model's constants and other axes.
    for (const int count : {2, 2, 4})
      joined += expect_joined_answers_to_be_lone_ones(stage, random, batcher, count) ? 1 : 0;
  }
  EXPECT_GT(joined, models / 5);
  EXPECT_GT(refused, models / 5);
}

}  // namespace
}  // namespace troupe::test
