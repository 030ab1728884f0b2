#include "tests/support/environments.hpp"
#include "tests/support/files.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

using rl::Heads;
using testing::ElementsAre;

class OnnxPolicies : public testing::Test {
 protected:
  static OnnxModel policy_file(const std::string& name) {
    return read_onnx(data_file("onnx_policies/" + name + ".onnx"));
  }

  /// Makes `model` of a file, in a new graph.
  void load(const std::string& name, const rl::EnvironmentSpec& task,
            Heads heads = Heads::policy_and_value) {
    graph = Graph();
    file = policy_file(name);
    spec = task;
    model = rl::onnx_model(graph, task, *file, {.hidden = {4}, .heads = heads});
  }

  /// The file's own output number `output`, computed a row at a time.
  Tensor original(const std::vector<Tensor>& inputs, std::size_t output = 0) const {
    const Predictor predictor(runtime, *file);
    std::vector<double> all;
    const std::int64_t rows = inputs[0].shape()[0];
    for (std::int64_t row = 0; row < rows; ++row) {
      NamedTensors one;
      for (std::size_t i = 0; i < inputs.size(); ++i)
        one[file->inputs()[i].name] = inputs[i].rows(row, row + 1).cast(file->inputs()[i].dtype);
      std::ranges::copy(as_doubles(predictor.run(one).at(file->outputs()[output].name)),
                        std::back_inserter(all));
    }
    return tensor(all, {rows, std::ssize(all) / rows}).cast(f32);
  }

  Tensor run(const Value& value, const Tensor& observations) const {
    return Session(runtime, graph).run({{model->observations, observations}}, value);
  }

  /// Expects the policy to give the first of two actions the chance that `logits` do.
  void expect_chances(const Tensor& observations, const Tensor& logits) const {
    const Value first = full_like(model->policy.mode(), 0);
    const Value expected = slice(log_softmax(graph.constant(logits)), {{.axis = 1, .end = 1}});
    EXPECT_TRUE(is_near(run(model->policy.log_prob(first), observations),
                        run(squeeze(expected, 1), observations), {1e-4, 1e-5}));
  }

  /// Trains briefly, checks that the policy can be exported, and gives the network's variables that
  /// have changed.
  std::vector<std::string> trained(const rl::Algorithm& algorithm = rl::Ppo{.epochs = 2}) {
    const std::vector<Variable> weights = graph.scope("network").variables();
    const NamedTensors before = Session(runtime, graph).variables().snapshot(weights);
    const rl::Agent agent(runtime, graph, *model, spec,
                          {.algorithm = algorithm,
                           .workers = 1,
                           .environments = 2,
                           .rollout_steps = 8,
                           .max_steps = 32,
                           .logdir = scratch / std::to_string(++runs)});
    agent.run();
    agent.export_policies();
    std::vector<std::string> changed;
    for (const auto& [name, value] : agent.session().variables().snapshot(weights)) {
      if (!is_same(value, before.at(name))) changed.push_back(name.substr(name.find('/') + 1));
    }
    return changed;
  }

  Runtime runtime{{.threads = 1}};
  Scratch scratch;
  int runs = 0;
  std::mt19937 random{1};
  rl::EnvironmentSpec pole = rl::builtin("CartPole-v1");
  rl::EnvironmentSpec pendulum = rl::builtin("Pendulum-v1");
  Tensor four = random_tensor(random, {f32, {5, 4}}, -2, 2);
  Tensor three = random_tensor(random, {f32, {5, 3}}, -2, 2);
  rl::ReplayOptions replay{.capacity = 100, .minibatch = 4, .learning_starts = 4};
  Graph graph;
  std::optional<OnnxModel> file;
  rl::EnvironmentSpec spec;
  std::optional<rl::Model> model;
};

TEST_F(OnnxPolicies, LogitsAreThePolicyHoweverTheyWereExported) {
  for (const char* name : {"logits", "external", "fixed", "statistics", "zero_biases",
                           "equal_biases_legacy", "equal_biases_dynamo"}) {
    SCOPED_TRACE(name);
    load(name, pole);
    expect_chances(four, original({four}));
  }
}

TEST_F(OnnxPolicies, AnOutputWithOneNumberForEachRowIsTheValue) {
  for (const auto& [name, output] :
       {std::pair("fixed", 1), {"value_first", 0}, {"equal_biases_dynamo", 1}}) {
    SCOPED_TRACE(name);
    load(name, pole);
    EXPECT_TRUE(
        is_near(run(model->value, four), original({four}, output).reshape({5}), {1e-5, 1e-6}));
    EXPECT_EQ(graph.scope("network").variables().size(), graph.variables().size());
    EXPECT_EQ(trained().size(), 8);
  }
}

TEST_F(OnnxPolicies, ProbabilitiesAreNotTakenForLogitsOrActionValues) {
  for (const char* name : {"softmax", "renormalized"}) {
    SCOPED_TRACE(name);
    load(name, pole);
    expect_chances(four, run(log(graph.constant(original({four}))), four));
    EXPECT_FAILS(Errc::invalid_argument, "Leave out its softmax",
                 load(name, pole, Heads::action_values));
  }
  load("argmax", pole);
  EXPECT_EQ(as_doubles(run(model->policy.mode(), four)), as_doubles(original({four})));
  EXPECT_EQ(trained().size(), 4);
}

TEST_F(OnnxPolicies, EveryAlgorithmStartsFromTheNetworkAndTrainsAllItsLayers) {
  for (const rl::Algorithm& algorithm :
       std::vector<rl::Algorithm>{rl::Ppo{}, rl::Impala{}, rl::A3c{}, rl::Dqn{replay}}) {
    load("logits", pole, heads_for(algorithm));
    expect_chances(four, original({four}));
    EXPECT_THAT(trained(algorithm), ElementsAre("0.bias", "0.weight", "2.bias", "2.weight"));
  }
  for (const rl::Algorithm& algorithm :
       std::vector<rl::Algorithm>{rl::Ppo{}, rl::Sac{replay}, rl::Td3{replay}}) {
    for (const char* name : {"mean", "squashed"}) {
      SCOPED_TRACE(name);
      load(name, pendulum, heads_for(algorithm));
      EXPECT_TRUE(is_near(run(model->policy.mode(), three), original({three}), {1e-5, 1e-5}));
      EXPECT_EQ(trained(algorithm).size(), 4);  // Not the scale and the center of the actions.
    }
  }
}

TEST_F(OnnxPolicies, ALogDeviationIsUsedAndTrained) {
  load("gaussian", pendulum);
  const double entropy = -1 + (std::log(2 * std::numbers::pi * std::numbers::e) / 2);
  EXPECT_THAT(as_doubles(run(model->policy.entropy(), three)),
              testing::Each(testing::DoubleNear(entropy, 1e-6)));
  EXPECT_THAT(trained(), testing::Contains("log_std.1"));
  load("gaussian", pendulum, Heads::policy_and_critics);
  EXPECT_THAT(trained(rl::Sac{replay}), testing::Contains("log_std.1"));
}

TEST_F(OnnxPolicies, StatisticsAreNotTrainedAndEachLayerHasItsOwnBias) {
  load("statistics", pole);
  EXPECT_THAT(trained(), ElementsAre("net.0.bias", "net.0.weight", "net.2.bias", "net.2.weight",
                                     "net.3.bias", "net.3.weight"));
  for (const auto& [name, stored] :
       {std::pair("equal_biases_legacy", 7), {"equal_biases_dynamo", 7}, {"zero_biases", 4}}) {
    load(name, pole);
    EXPECT_EQ(file->weights().size(), stored) << name;
    EXPECT_EQ(trained().size(), 8);
  }
}

TEST_F(OnnxPolicies, AnImageArrivesAsItsBytesWithItsChannelsWhereTheNetworkHasThem) {
  rl::EnvironmentSpec task = pole;
  task.observation = {u8, {3, 6, 7}};
  const Tensor images = random_tensor(random, {f32, {5, 3, 6, 7}}, 0, 255).cast(u8);
  load("image", task);
  expect_chances(images, original({images}));
  const Tensor last = run(transpose(model->observations, {0, 2, 3, 1}), images);
  task.observation = {u8, {6, 7, 3}};
  load("image", task);
  expect_chances(last, original({images}));
}

TEST_F(OnnxPolicies, ADiscreteObservationIsAnIndexOrAOneHotVector) {
  rl::EnvironmentSpec task = pole;
  task.observation_parts = rl::ObservationParts({{"observations", {i64, {}}, {{.count = 4}}}});
  task.observation = task.observation_parts.type();
  const Tensor index = tensor({std::int64_t{2}});
  const Tensor packed =
      task.observation_parts.pack({{"observations", index.reshape({})}}).reshape({1, 8});
  load("embedding", task);
  expect_chances(packed, original({index}));
  load("logits", task);
  expect_chances(packed, original({tensor({0.F, 0.F, 1.F, 0.F}).reshape({1, 4})}));
}

TEST_F(OnnxPolicies, NamedObservationsAreFoundByNameOrShapeAndTheMaskIsObeyed) {
  load("named", Recall::spec());
  const NamedTensors seen = Recall::observe(1, 1);
  const std::vector<double> all =
      as_doubles(original({seen.at("speed").reshape({1, 1}), seen.at("cue").reshape({1, 5, 5}),
                           tensor({0.F, 1.F, 0.F, 0.F}).reshape({1, 4})}));
  const Tensor packed = Recall::parts().pack(seen);
  EXPECT_THAT(
      as_doubles(run(model->policy.mode(), packed.reshape({1, packed.size()}))),
      ElementsAre(all[1] > all[0], 1 + (all[4] > all[3]), testing::DoubleNear(all[5], 1e-6)));
  EXPECT_EQ(trained().size(), 4);  // `Recall` throws at a forbidden action.
}

TEST_F(OnnxPolicies, ARecurrentNetworkCarriesItsStateAndLearnsThroughTime) {
  for (const char* name : {"lstm", "lstm_fixed"}) {
    SCOPED_TRACE(name);
    load(name, pole);
    const Tensor state = random_tensor(random, {f32, {2, 3}}, -1, 1);
    const NamedTensors outputs = Predictor(runtime, *file)
                                     .run({{"x", four.rows(0, 1)},
                                           {"h", state.rows(0, 1).reshape({1, 1, 3})},
                                           {"c", state.rows(1, 2).reshape({1, 1, 3})}});
    const Tensor next =
        Session(runtime, graph)
            .run({{model->observations, four.rows(0, 1)}, {model->state, state.reshape({1, 6})}},
                 model->next_state)
            .reshape({2, 1, 3});
    EXPECT_TRUE(is_near(next.rows(0, 1), outputs.at("next_h"), {1e-5, 1e-6}));
    EXPECT_TRUE(is_near(next.rows(1, 2), outputs.at("next_c"), {1e-5, 1e-6}));
    EXPECT_EQ(trained(rl::Ppo{.sequence_steps = 4}).size(), 5);
  }
}

TEST_F(OnnxPolicies, WhatIsUnclearOrCannotBeRightIsRefusedWithTheWayOut) {
  constexpr Errc code = Errc::invalid_argument;
  EXPECT_FAILS(
      code,
      "inputs are (input0: f32[batch, 3]), but \"CartPole-v1\" gives (observations: f32[batch, 4])",
      load("mean", pole));
  EXPECT_FAILS(code, "needs (f32[batch, 1] for the mean action; optionally value",
               load("refused_unnamed", pendulum));
  EXPECT_FAILS(code, "a first axis for the batch", load("refused_unbatched", pole));
  EXPECT_FAILS(code, "dynamic_axes", load("refused_mixing", pole));
  EXPECT_FAILS(code, "no weights to train", load("refused_constant", pole));
  EXPECT_FAILS(code, "eval mode", load("refused_training", pole));
  EXPECT_FAILS(code, "draws random numbers", load("refused_sample", pendulum));
  EXPECT_FAILS(code, "one discrete choice", load("mean", pendulum, Heads::action_values));
}

}  // namespace
}  // namespace troupe::test
