#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

using Release01Learning = OnAStage;

TEST_F(Release01Learning, Training) {
  const Value x = graph.input("x", f32, {any_dim});
  const Variable w = graph.variable("w", scalar(0.F));
  const Value loss = mean(square(x - w));
  const Pipeline batches = Pipeline::rows({tensor({1.F, 3.F})}).batch(2);
  std::string hooks;
  const Training training(runtime, graph,
                          {.inputs = {x},
                           .loss = loss,
                           .metrics = {{"error", loss}},
                           .updates = {},
                           .summaries = summary::scalar(graph, "w", w),
                           .draw = graph.input("draw", i64, {})},
                          batches,
                          {.optimizer = optim::Sgd{.rate = 0.5},
                           .max_gradient_norm = 100,
                           .epochs = 9,
                           .max_steps = 9,
                           .workers = 2,
                           .async = false,
                           .device = Device::cpu(),
                           .validation = batches,
                           .logdir = "logs",
                           .log_every = 1,
                           .checkpoint_every = 1,
                           .keep_checkpoints = 1,
                           .metadata = {{"by", "a test"}},
                           .on_start = [&](const TrainingStatus&) { hooks += "start "; },
                           .after_step = [&](const TrainingStatus&) { hooks += "step "; },
                           .after_epoch = [&](const TrainingStatus&) { training.request_stop(); },
                           .supervisor = {.name = "training"}});
  const TrainingStatus status = training.run();
  EXPECT_EQ(hooks, "start step ");
  EXPECT_THAT((std::array{status.step, status.epoch, status.row, status.resumed_from_step,
                          status.restarts}),
              ElementsAre(1, 1, 0, 0, 0));
  EXPECT_TRUE(status.loss == 5 && status.rows_per_second >= 0 &&
              status.skipped_checkpoints.empty());
  EXPECT_EQ(status.metrics.at("error"), 1);
  EXPECT_EQ(training.session().variables().read(w).item<float>(), 2);
  training.logs().flush();
  EXPECT_THAT([&] { training.async_run(later()).get(); }, fails_with(Errc::closed));
}

/// Each episode is one step, which earns its action.
struct Lever final : rl::Environment {
  Task<Tensor> reset(std::optional<std::uint64_t> /*seed*/) override { co_return scalar(0.F); }
  Task<rl::Step> step(Tensor action) override {
    const auto reward = static_cast<double>(action.item<std::int64_t>());
    const rl::Step result{
        .observation = scalar(1.F), .reward = reward, .terminated = true, .truncated = false};
    co_return result;
  }
};

/// One lever, as a vector.
struct Levers final : rl::VectorEnvironment {
  Task<Tensor> reset(std::uint64_t seed) override {
    const Tensor first = co_await lever->reset(seed);
    co_return first.reshape({1});
  }
  Task<rl::VectorStep> step(Tensor actions) override {
    const rl::Step one = co_await lever->step(actions);
    const rl::VectorStep all{.observations = tensor({0.F}),
                             .rewards = tensor({static_cast<float>(one.reward)}),
                             .terminated = tensor({true}),
                             .truncated = tensor({false}),
                             .next_observations = one.observation.reshape({1})};
    co_return all;
  }
  std::unique_ptr<rl::Environment> lever = std::make_unique<Lever>();
};

TEST_F(Release01Learning, Agents) {
  const rl::EnvironmentSpec lever{.name = "lever",
                                  .observation = {f32, {}},
                                  .actions = rl::Discrete{.count = 2},
                                  .max_episode_steps = 5,
                                  .reward_threshold = 0.9,
                                  .make = [](const Worker&) { return std::make_unique<Lever>(); }};
  const std::vector<rl::Algorithm> algorithms{
      rl::Ppo{
          .epochs = 1, .minibatch = 4, .clip = 0.2, .value_clip = 1, .normalize_advantages = true},
      rl::Impala{.batch = 1, .rho_bar = 1, .c_bar = 1}, rl::A3c{.batch = 1}};
  for (const rl::Algorithm& algorithm : algorithms) {
    const Graph own;
    const rl::Model model = rl::mlp(own, lever, {.hidden = {4}, .normalize = true});
    int starts = 0;
    const rl::Agent agent(runtime, own,
                          {.observations = model.observations,
                           .policy = model.policy,
                           .value = model.value,
                           .updates = model.updates},
                          lever,
                          {.algorithm = algorithm,
                           .optimizer = optim::Adam{},
                           .gamma = 0.9,
                           .lambda = 0.9,
                           .value_weight = 0.5,
                           .entropy_weight = 0.01,
                           .max_gradient_norm = 1,
                           .reward_scale = 1,
                           .device = Device::cpu(),
                           .workers = 1,
                           .environments = 2,
                           .rollout_steps = 4,
                           .max_lag = 4,
                           .seed = 1,
                           .max_steps = 1000,
                           .target_return = 2,
                           .logdir = std::to_string(algorithm.index()),
                           .log_every = 1,
                           .checkpoint_every = 100,
                           .keep_checkpoints = 1,
                           .metadata = {{"by", "a test"}},
                           .on_start = [&](const rl::AgentStatus&) { ++starts; },
                           .after_update = [&](const rl::AgentStatus&) { agent.request_stop(); },
                           .step_deadline = 1min,
                           .max_failed_rollouts = 1,
                           .supervisor = {.name = "agent"}});
    const rl::AgentStatus status = agent.run();
    EXPECT_THAT((std::array{status.steps, status.version, status.episodes, status.max_lag,
                            status.dropped, status.restarts, status.resumed_from_step}),
                ElementsAre(8, 1, 8, 0, 0, 0, 0));
    EXPECT_TRUE(starts == 1 && status.mean_return <= 1 && !status.solved && !status.losses.empty());
    EXPECT_TRUE(status.steps_per_second >= 0 && status.skipped_checkpoints.empty());
    EXPECT_EQ(agent.session().run({{model.observations, tensor({0.F})}}, model.value).size(), 1);
    agent.logs().flush();
    EXPECT_THAT([&] { agent.async_run(later()).get(); }, fails_with(Errc::closed));
  }
}

TEST_F(Release01Learning, ALoopOfYourOwn) {
  const rl::EnvironmentSpec levers{
      .observation = {f32, {}},
      .actions = rl::Discrete{2},
      .make_vector = [](const Worker&, std::int64_t) { return std::make_unique<Levers>(); }};
  const rl::Policy pull = [](const Tensor& seen) {
    return Record{tensor<std::int64_t>({1}), seen};
  };
  rl::Trajectory played;
  const Supervisor team(runtime);
  team.start("player", [&](Worker self) -> Task<> {
    rl::Collector collector(self, levers, 1, 0);
    played = co_await collector.async_collect(2, pull);
    const std::unique_ptr<rl::VectorEnvironment> direct = levers.make_vector(self, 1);
    co_await direct->reset(0);
    const rl::VectorStep step = co_await direct->step(played.actions.rows(0, 1));
    EXPECT_EQ(step.rewards.item<float>(), 1);
  });
  team.join();
  for (const Tensor& column : {played.observations, played.rewards, played.next_observations,
                               played.terminated, played.truncated, played.extras.at(0)})
    EXPECT_EQ(column.shape(), Shape({2, 1}));
  const rl::Episode last = played.episodes.at(1);
  EXPECT_TRUE(last.total_reward == 1 && last.length == 1 && last.end == 1);

  const rl::ReplayBuffer replay(runtime,
                                {.capacity = 1, .min_rows = 1, .seed = 1, .name = "replay"});
  replay.add({tensor({1})});
  EXPECT_THAT(replay.sample(2).at(0), tensor_eq(tensor({1, 1})));
  replay.async_add({tensor({2})}, later()).get();
  EXPECT_THAT(replay.async_sample(1, later()).get().at(0), tensor_eq(tensor({2})));

  const Variable w = graph.variable("w", scalar(0));
  const rl::WeightPublisher weights(runtime, {.name = "weights", .rank = std::nullopt});
  weights.publish({.version = 1, .tensors = {{"w", scalar(5)}}});
  EXPECT_EQ(Session(runtime, graph).run(weights.latest().feeds({w}), w + 1).item<int>(), 6);
  const auto next = weights.async_latest(1, later());
  weights.async_publish({.version = 2}, later()).get();
  EXPECT_EQ(next.get().version, 2);
}

TEST(Release01, Tasks) {
  const rl::EnvironmentSpec pendulum = rl::builtin("Pendulum-v1");
  const auto& torque = std::get<rl::Box>(pendulum.actions);
  EXPECT_TRUE(torque.low == std::vector{-2.F} && torque.high == std::vector{2.F});
  EXPECT_EQ(rl::builtin("Acrobot-v1").observation.shape, Shape({6}));
  const Runtime runtime({.threads = 1});
  EXPECT_EQ(rl::gymnasium(runtime, "CartPole-v1", {.python = TROUPE_TEST_PYTHON}).observation,
            rl::builtin("CartPole-v1").observation);
}

}  // namespace
}  // namespace user
