#include <sched.h>

#include <csignal>

#include "tests/actors/jobs/rl/gymnasium_fixture.hpp"

namespace troupe::test {
namespace {

using testing::HasSubstr;

TEST_F(Gymnasium, TheCommandKeepsItsArgumentsByKey) {
  const Scratch logs;
  const Words train{"rl", "--logdir", logs.path(), "--steps",   "8", "--rollout",
                    "8",  "--envs",   "1",         "--threads", "1"};
  troupe_json(train + Words{"--env", "gym:Pendulum-v1", "--env-arg", "g=0", "--env-arg",
                            "disable_env_checker=true", "--wrapper", "TimeLimit(3)"});
  EXPECT_EQ(troupe_json(train + Words{"--env-arg", "disable_env_checker=true", "--env-arg",
                                      "g=0"})["resumed_from_step"],
            8);
  expect_refusal(train + Words{"--env-arg", "g=1"}, "--env-arg g is 0, not 1");
  const auto evaluate = [&](const std::string& argument) {
    return troupe_json({"rl", "--eval", logs.path(), "--episodes", "1", "--env-arg", argument});
  };
  const nlohmann::json usual = evaluate("g=0");
  EXPECT_EQ(usual["env_steps"], 3);
  EXPECT_EQ(evaluate("disable_env_checker=false"), usual);
  EXPECT_NE(evaluate("g=10"), usual);
}

TEST_F(Gymnasium, ACheckpointOfFormat1KeepsItsFlatObservationsAndJointActions) {
  // Two choices of two have four logits, whether or not they are joint.
  const std::string space = "Dict(a=Discrete(3), b=Text(1))";
  const std::string first = "dict(a=2, b='x')";
  const std::string actions = "MultiDiscrete([2, 2])";
  const Scratch logs;
  const Words train{"rl",     "--logdir", logs.path(), "--rollout", "8",
                    "--envs", "1",        "--threads", "1"};
  troupe_json(train + Words{"--env", "gym:gym_samples:Shows", "--env-arg", "space=" + space,
                            "--env-arg", "first=" + first, "--env-arg", "actions=" + actions,
                            "--flatten-observations", "yes", "--joint-actions", "yes", "--steps",
                            "8"});
  Checkpoint old = read_checkpoint(logs / "checkpoints/step-8.safetensors");
  for (const char* later : {"model", "flatten-observations", "joint-actions", "normalize-rewards"})
    old.metadata.erase(later);
  old.metadata["agent.format"] = "1";
  write_checkpoint(logs / "checkpoints/step-8.safetensors", old);
  EXPECT_EQ(troupe_json(train + Words{"--steps", "16"})["resumed_from_step"], 8);
  EXPECT_EQ(read_checkpoint(logs / "checkpoints/step-16.safetensors").metadata.at("joint-actions"),
            "yes");

  const rl::EnvironmentSpec factored =
      sample("Shows", {.arguments = {{"space", space}, {"first", first}, {"actions", actions}},
                       .flatten_observations = true});
  EXPECT_FAILS(Errc::unsupported, "with flatten_observations and joint_actions",
               rl::migrate(old, factored));
}

TEST_F(Gymnasium, ARunThatOnlyCrashesFailsAndShowsTheUsersTracebackOnce) {
  const Scratch scratch;
  const Exit exit =
      run_troupe({"rl", "--env", "gym:gym_samples:Singular", "--workers", "2", "--envs", "1",
                  "--rollout", "16", "--steps", "64", "--logdir", scratch.path()});
  EXPECT_EQ(exit.status, 1);
  EXPECT_EQ(occurrences(exit.err, "Traceback (most recent call last)"), 1) << exit.err;
  EXPECT_THAT(exit.err, HasSubstr("\n      np.linalg.inv("));
  EXPECT_THAT(exit.err, testing::ContainsRegex("troupe: .*no episode has finished.* 2 times.*"
                                               "Singular matrix .*gym_samples.py:[0-9]+.\n$"));

  const Exit played = run_troupe({"rl", "--eval", scratch.path()});
  EXPECT_EQ(played.status, 1);
  EXPECT_EQ(occurrences(played.err, "Traceback (most recent call last)"), 1) << played.err;
  expect_refusal({"rl", "--env", "gym:gym_samples:Exits"}, "\n  Traceback (most");
}

TEST_F(Gymnasium, AnEvaluationOfAnEndlessEpisodeEnds) {
  const Scratch logs;
  const Words evaluation = evaluation_of("Endless", logs);
  const Words cut = evaluation + Words{"--episodes", "2", "--max-episode-steps", "7"};
  EXPECT_EQ(troupe_json(cut)["mean_return"], 7);
  const Exit exit = run_troupe(evaluation);
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.err, HasSubstr("an episode has not ended after 100000 steps"));
}

TEST_F(Gymnasium, AnEvaluationWhoseStepHangsEnds) {
  const Scratch logs;
  const Exit exit = run_troupe(evaluation_of("Hangs", logs) + Words{"--step-deadline", "3"});
  EXPECT_NE(exit.status, 0);
  // A busy machine may take that long to start Python.
  EXPECT_THAT(exit.err, testing::ContainsRegex("has not (answered for|started in) 3 s"));
}

TEST_F(Gymnasium, WhatCannotStartSaysWhy) {
  EXPECT_FAILS(Errc::failed, "SystemExit: no licence", sample("Exits"));
  EXPECT_FAILS(Errc::failed, "are not supported", sample("Words"));
  EXPECT_FAILS(Errc::deadline_exceeded, "has not started in 0.01 s",
               rl::gymnasium(*runtime, "gym_samples:NeverStarts", {.start_deadline = 10ms}));
  EXPECT_FAILS(Errc::failed, "leave out batch_size",
               rl::gymnasium(*runtime, "envpool:Wander", {.arguments = {{"batch_size", "2"}}}));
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

TEST_F(Gymnasium, OnOneCpuTheStepsAreTheSameAndAHungOrDeadChildIsNoticed) {
  const auto wanted = steps_of(sample("Wander"), numbers({1, 2}), 90);
  const std::size_t descriptors = open_descriptors();
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    runtime.emplace(RuntimeOptions{.threads = 1});
    expect_wanders("gym_samples:Wander", {}, wanted);
    EXPECT_FAILS(Errc::failed, "killed by signal 9",
                 steps_of(sample("Dies"), scalar(std::int64_t{0}), 20));
    const rl::EnvironmentSpec spec = sample("Hangs");
    const Supervisor team(*runtime);
    const Queue stepping(*runtime);
    team.start("hangs", [&](Worker self) -> Task<> {
      const auto environments = spec.make_vector(self, 1);
      co_await environments->reset(0);
      for (int step = 1;; ++step) {
        if (step == 20) stepping.close();
        co_await environments->step(numbers({0}));
      }
    });
    EXPECT_FAILS(Errc::closed, "", stepping.pop());
    team.stop();
  }).join();
  runtime.reset();
  EXPECT_LE(open_descriptors(), descriptors);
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
  EXPECT_EQ(read_file(scratch / "closed"), "xxx");  // One was made to read the spaces.
}

TEST_F(Gymnasium, AHungChildDoesNotOutliveAKilledTroupe) {
  const Scratch logs;
  Child troupe(
      {TROUPE_PROGRAM, "rl", "--env", "gym:gym_samples:SaysItHangs", "--logdir", logs.path()});
  ASSERT_TRUE(troupe.wait_for("hanging"));
  troupe.signal(SIGKILL);
  // Python shares troupe's standard error, so this returns only when both have ended.
  EXPECT_LT(troupe.finish().status, 0);
}

TEST_F(Gymnasium, SolvingItsCartPole) {
  const Scratch scratch;
  EXPECT_EQ(troupe_json({"rl", "--env", "gym:CartPole-v1", "--logdir", scratch.path()})["solved"],
            true);
}

}  // namespace
}  // namespace troupe::test
