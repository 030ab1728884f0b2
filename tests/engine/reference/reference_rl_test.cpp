#include "engine/rl/classic_control.hpp"
#include "tests/support/environments.hpp"
#include "tests/support/reference.hpp"

namespace troupe::test {
namespace {

class ReferenceRl : public ReferenceTest {
 protected:
  ReferenceRl() : ReferenceTest("rl") {}

  const Tensor& stored(const nlohmann::json& one, const std::string& key) const {
    return tensors.at(one["name"].get<std::string>() + '/' + key);
  }
  /// As an input, so that it is computed on and not folded.
  Value given(const std::string& name) {
    const Tensor& value = tensors.at(name);
    return feeds.emplace_back(graph.input(name, value.dtype(), value.shape()), value).value;
  }
  rl::Outcomes rollout() {
    return {given("rollout/reward"), given("rollout/value"), given("rollout/next_value"),
            given("rollout/terminated"), given("rollout/truncated")};
  }
  void expect_stored(const Value& value, const nlohmann::json& one, const std::string& key) {
    EXPECT_TRUE(
        is_near(session.run(feeds, value), stored(one, key), {index["rtol"], index["atol"]}))
        << one["name"] << ' ' << key;
  }

  template <class Dynamics, class Action>
  void expect_episode(const nlohmann::json& episode) const {
    SCOPED_TRACE(episode["name"]);
    const std::int64_t steps = episode["steps"];
    const auto row = [&](const char* key, std::int64_t t) {
      return as_doubles(stored(episode, key).rows(t, t + 1));
    };
    const auto near = [&](double margin, const char* key, std::int64_t t) {
      return testing::Pointwise(testing::DoubleNear(margin), row(key, t));
    };
    const std::optional<std::int64_t> limit =
        rl::builtin(episode["env"].get<std::string>()).max_episode_steps;
    Dynamics replayed;
    std::ranges::copy(row("state", 0), replayed.state.begin());
    for (std::int64_t t = 0; t < steps; ++t) {
      Dynamics one;
      std::ranges::copy(row("state", t), one.state.begin());
      const auto action = static_cast<Action>(row("action", t)[0]);
      const detail::StepResult payoff = one.step(action);
      ASSERT_THAT(one.state, near(1e-9, "state", t + 1)) << t;
      ASSERT_THAT(one.observe(), near(1e-6, "obs", t + 1)) << t;
      ASSERT_NEAR(payoff.reward, row("reward", t)[0], 1e-6) << t;
      ASSERT_EQ(payoff.terminated, row("terminated", t)[0] != 0) << t;
      ASSERT_EQ(t + 1 == limit, row("truncated", t)[0] != 0) << t;
      replayed.step(action);
      if (t >= episode["replay_steps"]) continue;
      ASSERT_THAT(replayed.state, near(1e-6, "state", t + 1)) << t;
    }
  }

  Graph graph;
  Session session{runtime, graph};
  Feeds feeds;
};

TEST_P(ReferenceRl, Episodes) {
  ASSERT_EQ(index["episodes"].size(), 7);
  for (const nlohmann::json& episode : index["episodes"]) {
    if (episode["env"] == "CartPole-v1") {
      expect_episode<detail::CartPole, std::int64_t>(episode);
    } else if (episode["env"] == "Acrobot-v1") {
      expect_episode<detail::Acrobot, std::int64_t>(episode);
    } else {
      expect_episode<detail::Pendulum, float>(episode);
    }
  }
}

TEST_P(ReferenceRl, Gae) {
  const rl::Outcomes outcomes = rollout();
  ASSERT_EQ(index["gae"].size(), 3);
  for (const nlohmann::json& one : index["gae"]) {
    const rl::Targets targets = rl::gae(outcomes, {one["gamma"], one["lam"]});
    expect_stored(targets.advantage, one, "advantage");
    expect_stored(targets.value, one, "return");
  }
}

TEST_P(ReferenceRl, Vtrace) {
  const rl::Outcomes outcomes = rollout();
  const Value log_ratio = given("rollout/log_rho");
  ASSERT_EQ(index["vtrace"].size(), 3);
  for (const nlohmann::json& one : index["vtrace"]) {
    const rl::Targets targets =
        rl::vtrace(outcomes, log_ratio,
                   {one["gamma"], one["lam"], one["rho_bar"], one["c_bar"], one["pg_rho_bar"]});
    expect_stored(targets.advantage, one, "pg_advantage");
    expect_stored(targets.value, one, "vs");
  }
}

TEST_P(ReferenceRl, PpoLossAndItsGradients) {
  ASSERT_EQ(index["ppo"].size(), 3);
  for (const nlohmann::json& one : index["ppo"]) {
    const std::string prefix = one["name"].get<std::string>() + '/';
    std::map<std::string, Value> watched;
    const auto parameter = [&](const std::string& name) {
      return watched[name] = given((prefix + "param/").append(name));
    };
    const Value observations = given(prefix + "obs");
    const auto tower = [&](const std::string& name) {
      const Value hidden =
          tanh(matmul(observations, parameter(name + "_w1")) + parameter(name + "_b1"));
      return matmul(hidden, parameter(name + "_w2")) + parameter(name + "_b2");
    };
    const Value head = watched["head"] = tower("pi");
    const Value value = watched["value"] = squeeze(tower("v"), 1);
    const rl::Distribution policy = one["distribution"] == "gaussian"
                                        ? rl::Distribution::gaussian(head, parameter("log_std"))
                                        : rl::Distribution::categorical(head);
    const rl::PpoBatch batch{given(prefix + "action"),
                             given(prefix + "old_log_prob"),
                             given(prefix + "old_value"),
                             {given(prefix + "advantage"), given(prefix + "return")}};
    rl::PpoLossOptions options{one["clip"], std::nullopt, one["vf_coef"], one["ent_coef"],
                               one["normalize"]};
    if (!one["clip_vf"].is_null()) options.value_clip = one["clip_vf"].get<double>();
    const rl::PpoLoss loss = rl::ppo_loss(policy, value, batch, options);

    expect_stored(policy.log_prob(batch.actions), one, "log_prob");
    expect_stored(loss.total, one, "loss");
    expect_stored(loss.policy, one, "policy_loss");
    expect_stored(loss.value, one, "value_loss");
    expect_stored(loss.entropy, one, "entropy");
    expect_stored(loss.approx_kl, one, "approx_kl");
    expect_stored(loss.clip_fraction, one, "clip_fraction");
    for (const auto& [name, x] : watched)
      expect_stored(gradients(loss.total, {x})[0], one, "grad/" + name);
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, ReferenceRl, every_isa(), isa_name);

}  // namespace
}  // namespace troupe::test
