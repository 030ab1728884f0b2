#include <sys/wait.h>

#include "tests/cli/program.hpp"
#include "tests/support/environments.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

class Gymnasium : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(TROUPE_TEST_PYTHON))
      GTEST_SKIP() << "tests/run installs Gymnasium";
  }
  void TearDown() override {
    runtime.reset();
    EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1) << "a child is left";
  }

  rl::EnvironmentSpec sample(const std::string& name) const {
    return rl::gymnasium(*runtime, "gym_samples:" + name);
  }

  ScopedEnvironment python{"TROUPE_PYTHON", TROUPE_TEST_PYTHON};
  ScopedEnvironment path{"PYTHONPATH", data_file("")};
  ScopedEnvironment no_cache{"PYTHONDONTWRITEBYTECODE", "1"};
  std::optional<Runtime> runtime{std::in_place, RuntimeOptions{.threads = 1}};
  rl::AgentOptions options{
      .algorithm = rl::Ppo{.epochs = 1}, .workers = 1, .rollout_steps = 8, .max_steps = 32};
};

TEST_F(Gymnasium, ItsPendulumHasItsSpacesAndItsTimeLimit) {
  const rl::EnvironmentSpec spec = rl::gymnasium(*runtime, "Pendulum-v1");
  EXPECT_EQ(spec.observation, rl::builtin("Pendulum-v1").observation);
  EXPECT_THAT(std::get<rl::Box>(spec.actions), testing::FieldsAre(ElementsAre(-2), ElementsAre(2)));
  const rl::Trajectory steps = collected(*runtime, spec, 2, 201, always(tensor({9.F})));
  EXPECT_THAT(steps.episodes, ElementsAre(testing::FieldsAre(testing::Lt(0), 200, 398),
                                          testing::FieldsAre(testing::Lt(0), 200, 399)));
  EXPECT_THAT(as_doubles(steps.truncated.rows(199, 200)), ElementsAre(1, 1));
  EXPECT_TRUE(is_same(steps.next_observations.rows(0, 199), steps.observations.rows(1, 200)));
  EXPECT_FALSE(is_same(steps.next_observations.rows(199, 200), steps.observations.rows(200, 201)));
}

TEST_F(Gymnasium, OtherSpacesAreNumberedOrFlattened) {
  const auto echo = [&](const char* name, const Tensor& action) {
    const rl::Trajectory steps = collected(*runtime, sample(name), 1, 2, always(action));
    EXPECT_THAT(as_doubles(steps.terminated), ElementsAre(0, 1));
    return steps.next_observations.rows(1, 2);
  };
  EXPECT_THAT(as_doubles(echo("Offset", scalar(std::int64_t{0}))), ElementsAre(1, 0, 0));
  EXPECT_THAT(as_doubles(echo("Several", scalar(std::int64_t{9}))), ElementsAre(0, 1, 0, 1, 0, 1));
  EXPECT_TRUE(is_same(echo("Square", tensor({0.5F, 2.F, 0.F, -1.F})),
                      tensor({0.5F, 1.F, 0.F, -1.F}, {1, 1, 2, 2})));
  EXPECT_TRUE(
      is_same(echo("Pixels", tensor({7.F, 300.F})), tensor<std::uint8_t>({7, 255}, {1, 1, 1, 2})));
}

TEST_F(Gymnasium, WhatCannotStartSaysWhy) {
  EXPECT_FAILS(Errc::failed, "mix discrete and continuous", sample("Mixed"));
  EXPECT_FAILS(Errc::failed, "NameNotFound", rl::gymnasium(*runtime, "Nowhere-v0"));
  EXPECT_FAILS(Errc::not_found, "cannot start no such python",
               rl::gymnasium(*runtime, "X", {"no such python"}));
  EXPECT_FAILS(Errc::failed, "exited with status 1", rl::gymnasium(*runtime, "X", {"false"}));
}

TEST_F(Gymnasium, AChildThatDiesOrRaisesIsRestartedWithItsCause) {
  for (const auto& [name, cause] :
       {std::pair("Dies", "killed by signal 9"), {"Raises", "ZeroDivisionError"}}) {
    EventLog events;
    options.supervisor.on_event = events.handler();
    const rl::AgentStatus status = SmallAgent(*runtime, sample(name), options).agent.run();
    EXPECT_EQ(status.steps, 32);
    EXPECT_EQ(status.mean_return, 1);
    EXPECT_EQ(status.restarts, 1);
    EXPECT_TRUE(is_error(events.errors.at(0), Errc::failed, cause));
  }
}

TEST_F(Gymnasium, AChildIsClosedAtTheEndOrKilledIfItHangs) {
  const Scratch scratch;
  const ScopedEnvironment notes("CLOSED", scratch / "closed");
  const rl::EnvironmentSpec spec = sample("Hangs");
  const Supervisor team(*runtime);
  const Queue stepping(*runtime);
  team.start("hangs", [&](Worker self) -> Task<> {
    rl::Collector collector(self, spec, 1, 0);
    const rl::Policy policy = always(scalar(std::int64_t{0}));
    co_await collector.async_collect(19, policy);
    stepping.close();
    co_await collector.async_collect(1, policy);
  });
  EXPECT_FAILS(Errc::closed, "", stepping.pop());
  collected(*runtime, spec, 2, 1, always(scalar(std::int64_t{0})));
  team.stop();
  runtime.reset();
  EXPECT_EQ(read_file(scratch / "closed"), "xxx");  // The probe's, and those two.
}

TEST_F(Gymnasium, SolvingItsCartPole) {
  const Scratch scratch;
  EXPECT_EQ(troupe_json({"rl", "--env", "gym:CartPole-v1", "--logdir", scratch.path()})["solved"],
            true);
}

}  // namespace
}  // namespace troupe::test
