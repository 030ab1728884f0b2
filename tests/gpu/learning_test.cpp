#include <troupe/rl.hpp>

#include "classifier.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/environments.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

/// The networks of `troupe train`, on noise.
struct SmallClassifier {
  SmallClassifier(const Runtime& runtime, const char* model, TrainingOptions options) {
    std::mt19937 random(3);
    const Record rows{random_tensor(random, {u8, {26, 8, 8}}, 0, 255),
                      random_tensor(random, {i64, {26}}, 0, 3.9)};
    const cli::Classifier network(graph, model, {u8, {8, 8}}, 4);
    const Value loss = cross_entropy(network.logits, network.labels);
    const Pipeline batches = Pipeline::rows(rows).batch(6);
    options.validation = batches;
    training.emplace(runtime, graph,
                     Objective{.inputs = {network.features, network.labels},
                               .loss = loss,
                               .metrics = {{"loss", loss}}},
                     batches, std::move(options));
    loss_after = training->run().metrics.at("loss");
  }

  NamedTensors weights() const {
    return training->session().variables().snapshot(graph.variables());
  }

  Graph graph;
  std::optional<Training> training;
  double loss_after = 0;
};

// Adam would turn a rounding error in a gradient near 0 into a whole step.
const optim::Sgd steady_rule{.rate = 0.05, .momentum = 0.9};

using GpuLearning = OnDevice;

TEST_P(GpuLearning, TheMlpAndTheCnnTrainToTheCpusWeightsWithNoFallback) {
  for (const char* model : {"mlp", "cnn"}) {
    for (const int workers : {1, 3}) {
      TrainingOptions options{.optimizer = steady_rule, .epochs = 2, .workers = workers};
      const SmallClassifier on_cpu(runtime, model, options);
      options.device = device;
      const SmallClassifier on_gpu(runtime, model, options);
      EXPECT_TRUE(are_near(on_gpu.weights(), on_cpu.weights(), {1e-3, 1e-5})) << model << workers;
      EXPECT_NEAR(on_gpu.loss_after, on_cpu.loss_after, 1e-4);
      EXPECT_LT(on_gpu.loss_after, std::log(4.0));
      EXPECT_THAT(ops_elsewhere(on_gpu.training->session().plans(), device), testing::IsEmpty());
    }
  }
}

TEST_P(GpuLearning, ACheckpointResumesToTheSameBitsAndAlsoOnTheCpu) {
  const Scratch scratch;
  const NamedTensors unbroken =
      SmallClassifier(runtime, "mlp", {.epochs = 2, .device = device}).weights();
  TrainingOptions options{.epochs = 2, .max_steps = 3, .device = device, .logdir = scratch.path()};
  const SmallClassifier first(runtime, "mlp", options);
  options.max_steps.reset();
  EXPECT_TRUE(is_same(SmallClassifier(runtime, "mlp", options).weights(), unbroken));
  options.device = Device::cpu();
  EXPECT_TRUE(is_same(SmallClassifier(runtime, "mlp", options).weights(), unbroken));
}

TEST_P(GpuLearning, AsynchronousWorkersCommitEveryStep) {
  const SmallClassifier job(runtime, "mlp",
                            {.epochs = 4, .workers = 3, .async = true, .device = device});
  EXPECT_EQ(job.weights().at("optimizer/steps").item<std::int64_t>(), 4 * ((4 * 3) + 2));
  EXPECT_LT(job.loss_after, std::log(4.0));
}

TEST_P(GpuLearning, AnObjectiveMayUpdateAParameterToo) {
  const auto train = [&](Device place) {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, 2});
    const Variable p = graph.variable("p", tensor({1.F, 2.F}));
    const Training training(
        runtime, graph,
        {.inputs = {x}, .loss = mean(square(x * p)), .updates = {assign(p, p * 0.5)}},
        Pipeline::rows({Tensor::full({f32, {4, 2}}, 1)}).batch(2),
        {.optimizer = steady_rule, .device = place});
    training.run();
    return training.session().variables().read(p);
  };
  EXPECT_TRUE(is_near(train(device), train(Device::cpu())));
}

TEST_P(GpuLearning, AgentsLearnThereWithNoFallback) {
  const auto learn = [&](const rl::EnvironmentSpec& spec, const SmallLearner& learner,
                         Device place) {
    rl::AgentOptions options{.algorithm = learner.algorithm,
                             .optimizer = steady_rule,
                             .normalize_rewards = true,
                             .device = place,
                             .workers = 1,
                             .environments = 2,
                             .rollout_steps = 10,
                             .max_steps = 20};
    if (auto* a3c = std::get_if<rl::A3c>(&options.algorithm)) a3c->batch = 1;
    const SmallAgent small(runtime, spec, options, learner.is_recurrent);
    EXPECT_EQ(small.agent.run().version, 1);
    EXPECT_THAT(small.agent.session().plans(), testing::Not(testing::IsEmpty()));
    EXPECT_THAT(ops_elsewhere(small.agent.session().plans(), place), testing::IsEmpty());
    return small.variables();
  };
  for (const SmallLearner& learner : every_algorithm()) {
    const rl::Heads heads = heads_for(learner.algorithm);
    std::vector<rl::EnvironmentSpec> tasks;
    if (heads != rl::Heads::policy_and_critics) tasks.push_back(rl::builtin("CartPole-v1"));
    if (heads != rl::Heads::action_values) tasks.push_back(rl::builtin("Pendulum-v1"));
    if (learner.is_recurrent) tasks.push_back(Recall::spec());
    for (const rl::EnvironmentSpec& spec : tasks) {
      SCOPED_TRACE(learner.name + (" on " + spec.name));
      EXPECT_TRUE(are_near(learn(spec, learner, device), learn(spec, learner, Device::cpu())));
    }
  }
}

INSTANTIATE_ON_GPUS(GpuLearning);

TEST(GpuSchedules, TrainingGivesTheSameBitsUnderEachAndThroughCrashes) {
  for (const int workers : {1, 2}) {
    std::optional<NamedTensors> first;
    testkit::for_each_schedule(6, [&](testkit::Stage& stage) {
      if (first) stage.faults().crash("training/*/w0", testkit::nth(2 + stage.choose(8)));
      const SmallClassifier job(stage.runtime(), "mlp",
                                {.workers = workers, .device = Device::cuda()});
      NamedTensors weights = job.weights();
      for (auto& [name, value] : weights) value = from_doubles(as_doubles(value), value.type());
      EXPECT_TRUE(is_same(weights, first ? *first : first.emplace(weights)));
    });
  }
}

}  // namespace
}  // namespace troupe::test
