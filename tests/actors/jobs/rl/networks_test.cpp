#include "engine/tensor/shapes.hpp"
#include "tests/support/environments.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using Networks = OnStage;

LONG_STAGE_TEST(Networks, PackedPartsComeBackInTheirOwnTypes) {
  const rl::ObservationParts parts(
      {{"pixel", {u8, {3}}}, {"speed", {f32, {2}}}, {"on", {boolean, {}}}, {"id", {i64, {1, 1}}}});
  const NamedTensors given{{"pixel", tensor<std::uint8_t>({1, 2, 255})},
                           {"speed", tensor({-1.5F, 1e30F})},
                           {"on", scalar(true)},
                           {"id", tensor<std::int64_t>({-(std::int64_t{1} << 60U)}, {1, 1})}};
  const Graph graph;
  const Value rows = graph.input("rows", u8, {any_dim, 20});
  const Feeds feeds{{rows, stack_records(std::vector<Record>(3, {parts.pack(given)}))[0]}};
  for (const auto& [name, value] : parts.unpack(rows)) {
    EXPECT_TRUE(is_same(Session(runtime, graph).run(feeds, value),
                        stack_records(std::vector<Record>(3, {given.at(name)}))[0]));
  }
  EXPECT_FAILS(Errc::not_found, "lacks \"pixel\"", parts.pack({}));
  EXPECT_FAILS(Errc::not_found, "no part \"sped\"", parts.pack({{"sped", scalar(1)}}));
  EXPECT_FAILS(Errc::type_mismatch, "pixel is i32[]", parts.pack({{"pixel", scalar(1)}}));
  EXPECT_FAILS(Errc::invalid_argument, "a name of its own",
               rl::ObservationParts({{"a", {u8, {}}}, {"a", {u8, {}}}}));
}

LONG_STAGE_TEST(Networks, ACnnReadsEachLayoutOfTheSameImageAlike) {
  const auto value_of = [&](const Shape& shape, const std::vector<int>& order) {
    std::mt19937 random(1);
    rl::EnvironmentSpec spec = Counting::spec(1);
    spec.observation = {u8, shape};
    const Graph graph;
    const rl::Model model = rl::cnn(graph, spec);
    const Value image = graph.constant(random_tensor(random, {u8, {1, 7, 6, 2, 2}}, 0, 255));
    const Session session(runtime, graph);
    const Tensor laid_out = session.run({}, transpose(image, order));
    return session.run({{model.observations, laid_out.reshape(detail::with_rows(1, shape))}},
                       model.value);
  };
  const Tensor usual = value_of({7, 6, 4}, {0, 1, 2, 3, 4});
  EXPECT_TRUE(is_same(value_of({4, 7, 6}, {0, 3, 4, 1, 2}), usual));
  EXPECT_TRUE(is_same(value_of({2, 7, 6, 2}, {0, 3, 1, 2, 4}), usual));
  EXPECT_FAILS(Errc::invalid_argument, "needs an image", rl::cnn(Graph(), Counting::spec(1)));
}

LONG_STAGE_TEST(Networks, ANormalizerSeesWideObservationsBeforeTheyAreRounded) {
  rl::EnvironmentSpec spec = Counting::spec(1);
  spec.observation = {f64, {1}};
  const Graph graph;
  const rl::Model model = rl::mlp(graph, spec, {.hidden = {}, .normalize = true});
  const Session session(runtime, graph);
  const Feeds feeds{{model.observations, tensor({1000 - 1e-5, 1000 + 1e-5}, {2, 1})}};
  session.run(feeds, model.updates);
  const std::vector<double> values = as_doubles(session.run(feeds, model.value));
  EXPECT_NE(values[0], values[1]);
}

LONG_STAGE_TEST(Networks, AnUnrolledModelEqualsItsStepsAndForgetsAtEachEnd) {
  const Graph graph;
  const rl::Model model = rl::lstm(graph, Counting::spec(1), {.hidden = {}}, 3);
  std::mt19937 random(1);
  const Tensor observations = random_tensor(random, {f32, {8, 1}});
  const Tensor first_state = random_tensor(random, {f32, {2, 6}});
  const Value ended =
      graph.constant(tensor({false, false, false, true, false, false, false, false}, {4, 2}));
  const Value values = rl::unroll({model.value}, model, ended)[0];
  const Session session(runtime, graph);
  const Feeds feeds{{model.observations, observations}, {model.state, first_state}};
  const Tensor all = session.run(feeds, values);

  Tensor state = first_state;
  for (std::int64_t time = 0; time < 4; ++time) {
    const Value is_last = reshape(slice(ended, {{.begin = time, .end = time + 1}}), {2, 1});
    const Record step = session.run(
        {{model.observations, observations.rows(2 * time, (2 * time) + 2)}, {model.state, state}},
        {model.value, where(is_last, 0, model.next_state)});
    EXPECT_TRUE(is_near(all.rows(2 * time, (2 * time) + 2), step[0])) << time;
    state = step[1];
  }
  // The last values depend on the whole of the first sequence, and on the second since its reset.
  const Value slopes = gradients(sum(slice(values, {{.begin = 6}})), {model.observations})[0];
  EXPECT_THAT(as_doubles(session.run(feeds, not_equal(slopes, 0))),
              ElementsAre(1, 0, 1, 0, 1, 1, 1, 1));
}

LONG_STAGE_TEST(Networks, ABatchFindsEachStepsNextObservationAndState) {
  struct Watcher final : rl::BaseAlgorithm {
    explicit Watcher(const rl::AlgorithmContext& given)
        : BaseAlgorithm(given, {.batch = 3, .allows_state = true}) {}
    Task<rl::Losses> learn(const rl::RolloutBatch& batch, const rl::AgentStatus&) override {
      const Tensor next_rows = batch.next_rows();
      const auto next = as_doubles(batch.observations(next_rows.values<std::int64_t>()));
      const auto all = as_doubles(batch.observations(0, batch.rows()));
      for (std::size_t row = 0; row < next.size(); ++row) EXPECT_EQ(next[row], all[row] + 1);
      // The model's state counts the steps of the episode, as the observation does.
      EXPECT_EQ(as_doubles(batch.states()), all);
      EXPECT_FAILS(Errc::shape_mismatch, "not a column",
                   batch.column(&rl::Trajectory::final_observations));
      co_return rl::Losses{{"rows", batch.steps()}};
    }
  };
  const Graph graph;
  const rl::EnvironmentSpec spec = Counting::spec(4);
  rl::Model model = rl::mlp(graph, spec, {.hidden = {}});
  model.state = graph.input("count", f32, {any_dim, 1});
  model.next_state = model.state + 1;
  const rl::Agent agent(
      runtime, graph, model, spec,
      {.algorithm = [](const rl::AlgorithmContext& own) { return std::make_unique<Watcher>(own); },
       .workers = 3,
       .environments = 2,
       .rollout_steps = 5,
       .max_steps = 90});
  EXPECT_EQ(agent.run().losses.at("rows"), 30);
}

/// Learns `Recall` until its mean return shows that the policy remembers, and exports the policy.
void expect_to_recall(const rl::Algorithm& algorithm) {
  const Runtime runtime({.threads = 1});
  const Graph graph;
  const rl::EnvironmentSpec spec = Recall::spec();
  const rl::Model model = rl::lstm(graph, spec, {.hidden = {}}, 16);
  const rl::Agent agent(runtime, graph, model, spec,
                        {.algorithm = algorithm,
                         .optimizer = optim::Adam{.rate = 0.005},
                         .gamma = 0.9,
                         .workers = 2,
                         .environments = 8,
                         .rollout_steps = 10,
                         .max_steps = 400'000,
                         .target_return = 0.7});
  const rl::AgentStatus status = agent.run();
  EXPECT_TRUE(status.solved) << *status.mean_return;
  EXPECT_EQ(status.restarts, 0);  // The environment throws at a forbidden action.
  EXPECT_GT(agent.evaluate({.episodes = 20}).mean_return(), 0.7);

  const Scratch scratch;
  write_onnx(scratch / "policy.onnx", rl::policy_signature(model, spec),
             agent.session().variables().snapshot(graph.variables()));
  const Predictor policy(runtime, read_onnx(scratch / "policy.onnx"));
  for (const std::int64_t cue : {0, 1}) {
    NamedTensors outputs{{"next_state", Tensor::full({f32, {1, 32}}, 0)}};
    for (std::int64_t time = 0; time < 3; ++time) {
      NamedTensors inputs = Recall::observe(time, cue);
      for (auto& [name, value] : inputs) value = value.reshape(detail::with_rows(1, value.shape()));
      inputs["state_"] = outputs.at("next_state");  // One of the parts is called "state".
      outputs = policy.run(inputs);
    }
    EXPECT_THAT(as_doubles(outputs.at("action")),
                ElementsAre(cue, testing::Ne(0), testing::DoubleNear(0.5, 0.3)));
  }
}

TEST(Solving, NamedObservationsMasksMixedActionsAndMemoryTogetherWithPpo) {
  expect_to_recall(rl::Ppo{.epochs = 4, .minibatch = 80, .sequence_steps = 4});
}
TEST(Solving, NamedObservationsMasksMixedActionsAndMemoryTogetherWithImpala) {
  expect_to_recall(rl::Impala{});
}

TEST(Solving, DqnNeverTakesAForbiddenActionAndLearnsTheBestOfTheOthers) {
  // The higher an action is, the more it earns, but the highest is allowed only in the first step.
  struct Ladder final : rl::Environment {
    static rl::ObservationParts parts() {
      return rl::ObservationParts({{"step", {i64, {}}, {{3}}}, {"action_mask", {boolean, {3}}}});
    }
    Tensor observe() const {
      return parts().pack(
          {{"step", scalar(time)}, {"action_mask", tensor({true, true, time == 0})}});
    }
    Task<Tensor> reset(std::optional<std::uint64_t> /*seed*/) override {
      time = 0;
      co_return observe();
    }
    Task<rl::Step> step(Tensor action) override {
      const auto chosen = static_cast<double>(action.item<std::int64_t>());
      EXPECT_LE(chosen, time++ == 0 ? 2 : 1);
      co_return rl::Step{observe(), chosen, time == 2};
    }
    std::int64_t time = 0;
  };
  const rl::EnvironmentSpec spec{.observation = Ladder::parts().type(),
                                 .observation_parts = Ladder::parts(),
                                 .actions = rl::Discrete{3},
                                 .make = [](const Worker&) { return std::make_unique<Ladder>(); }};
  const Runtime runtime({.threads = 1});
  const SmallAgent small(runtime, spec,
                         {.algorithm = rl::Dqn{.replay = {.minibatch = 32, .learning_starts = 100},
                                               .target_every = 20,
                                               .exploration_steps = 1000},
                          .optimizer = optim::Adam{.rate = 0.01},
                          .workers = 1,
                          .rollout_steps = 8,
                          .max_steps = 1500});
  small.agent.run();
  EXPECT_EQ(small.agent.evaluate().mean_return(), 3);
}

}  // namespace
}  // namespace troupe::test
