#include <sys/wait.h>

#include <sstream>

#include <troupe/onnx.hpp>
#include <troupe/predictor.hpp>

#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/environments.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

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

  /// Takes each of `choices` as an action, and returns the actions that Python received, as JSON.
  /// It also exports a policy that makes the same choices, expects the exported model to give those
  /// actions, and sets `types` to the types of the model's outputs.
  nlohmann::json taken(const rl::EnvironmentSpec& spec, const Tensor& choices) {
    const Scratch scratch;
    const ScopedEnvironment notes("ACTIONS", scratch / "actions");
    std::int64_t row = 0;
    const rl::Policy in_turn = [&](const Tensor&) {
      ++row;
      return Record{choices.rows(row - 1, row)};
    };
    collected(*runtime, spec, 1, choices.shape()[0], in_turn);

    const Graph graph;
    const auto* discrete = std::get_if<rl::Discrete>(&spec.actions);
    const Value x = graph.input("x", choices.dtype(),
                                discrete ? Shape{any_dim} : Shape{any_dim, choices.shape()[1]});
    const rl::Distribution policy = discrete
                                        ? rl::Distribution::categorical(one_hot(x, discrete->count))
                                        : rl::Distribution::gaussian(x, x);
    write_onnx(scratch / "model.onnx", rl::policy_signature({x, policy, x + x}, spec), {});
    NamedTensors exported =
        Predictor(*runtime, read_onnx(scratch / "model.onnx")).run({{"observations", choices}});
    exported.erase("value");

    types.clear();
    for (const auto& [name, rows] : exported) types[name] = to_string(rows.rows(0, 1).type());
    nlohmann::json all;
    std::istringstream lines(read_file(scratch / "actions"));
    for (std::string line; std::getline(lines, line);) {
      nlohmann::json wanted;
      for (const auto& [name, rows] : exported)
        wanted[name] = json_of(rows.rows(std::ssize(all), std::ssize(all) + 1));
      all.push_back(nlohmann::json::parse(line));
      EXPECT_EQ(all.back(), wanted);
    }
    return all;
  }
  static nlohmann::json json_of(const Tensor& numbers) {
    if (numbers.dtype() == i64) return numbers.values<std::int64_t>();
    if (numbers.dtype() == boolean) return numbers.values<bool>();
    return as_doubles(numbers);
  }
  static Tensor numbers(std::initializer_list<std::int64_t> actions) { return tensor(actions); }

  /// The returns and lengths of the episodes in the first 12 steps.
  std::vector<std::pair<double, std::int64_t>> episodes_of(const std::string& name) const {
    const rl::Trajectory steps =
        collected(*runtime, sample(name), 1, 12, always(scalar(std::int64_t{0})));
    std::vector<std::pair<double, std::int64_t>> all;
    all.reserve(steps.episodes.size());
    for (const rl::Episode& one : steps.episodes) all.emplace_back(one.total_reward, one.length);
    return all;
  }

  static std::size_t occurrences(const std::string& text, const std::string& part) {
    std::size_t count = 0;
    for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
    return count;
  }

  /// Trains briefly on the environment `name`, and returns the command that evaluates the result.
  static Words evaluation_of(const std::string& name, const Scratch& logs) {
    troupe_json({"rl", "--env", "gym:gym_samples:" + name, "--steps", "8", "--rollout", "8",
                 "--workers", "1", "--envs", "1", "--hidden", "1", "--logdir", logs.path()});
    return {"rl", "--eval", logs.path(), "--threads", "1"};
  }

  std::map<std::string, std::string> types;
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

TEST_F(Gymnasium, DiscreteActionsAreFreshEachTimeAndAreExportedAsTheyAreTaken) {
  EXPECT_EQ(taken(sample("TellsStart"), numbers({0, 2})),
            R"([{"action": [-1]}, {"action": [1]}])"_json);
  EXPECT_THAT(types, ElementsAre(Pair("action", "i64[1]")));
  EXPECT_EQ(taken(sample("TellsGrid"), numbers({7, 7, 0, 11})),
            R"([{"action": [1, -1, 5, 8]}, {"action": [1, -1, 5, 8]},
                {"action": [0, -1, 5, 7]}, {"action": [1, 1, 5, 8]}])"_json);
  EXPECT_THAT(types, ElementsAre(Pair("action", "i32[1, 2, 2]")));
  EXPECT_EQ(taken(sample("TellsNested"), numbers({17, 17, 0, 23, 8}))[1],
            R"({"action.fire": [1, 0], "action.move.0": [1], "action.move.1": [2]})"_json);
}

TEST_F(Gymnasium, BoxesAreReachedToTheirExactBoundsAndAreExportedAsTheyAreTaken) {
  const auto bounds_and = [&](const std::string& name, std::vector<float> choices) {
    const rl::EnvironmentSpec spec = sample(name);
    const auto& box = std::get<rl::Box>(spec.actions);
    for (const auto& bound : {box.low, box.high})
      choices.insert(choices.end(), bound.begin(), bound.end());
    const std::int64_t width = std::ssize(box.low);
    return taken(spec, tensor(choices, {std::ssize(choices) / width, width}));
  };
  EXPECT_EQ(bounds_and("TellsDouble", {9}),
            R"([{"action": [0.3]}, {"action": [-0.3]}, {"action": [0.3]}])"_json);
  EXPECT_THAT(types, ElementsAre(Pair("action", "f64[1, 1, 1]")));
  EXPECT_EQ(bounds_and("TellsFarDouble", {0.25}),
            R"([{"action": [1000000000000.25]}, {"action": [1e12]},
                {"action": [1000000000001.0]}])"_json);
  EXPECT_EQ(bounds_and("TellsFarInteger", {2.5}),
            R"([{"action": [1152921504606846979]}, {"action": [1152921504606846977]},
                {"action": [1152921504606846981]}])"_json);
  EXPECT_EQ(bounds_and("TellsBoxes", {-1.5, 20.5, 0, 0.25}),
            R"([{"action.gear": [-1], "action.heat": [20.5, 18], "action.on": [true]},
                {"action.gear": [-2], "action.heat": [18, 18], "action.on": [false]},
                {"action.gear": [3], "action.heat": [26, 26], "action.on": [true]}])"_json);
  EXPECT_THAT(types, ElementsAre(Pair("action.gear", "i32[1, 1]"), Pair("action.heat", "f32[1, 2]"),
                                 Pair("action.on", testing::StartsWith("bool"))));
}

TEST_F(Gymnasium, EnvironmentsMayShareOneBufferForTheirObservations) {
  const rl::Trajectory steps =
      collected(*runtime, sample("Scaled"), 2, 7, always(scalar(std::int64_t{0})));
  EXPECT_THAT(as_doubles(steps.observations.rows(5, 7)), ElementsAre(5, 5, 0, 0));
  EXPECT_THAT(as_doubles(steps.next_observations.rows(5, 7)), ElementsAre(6, 6, 1, 1));
  EXPECT_THAT(as_doubles(steps.rewards), testing::Each(0.25));
}

TEST_F(Gymnasium, ReturnsAreThoseThatAWrapperRecords) {
  EXPECT_THAT(episodes_of("Scaled"), ElementsAre(Pair(6, 6), Pair(6, 6)));
  EXPECT_THAT(episodes_of("ScaledAndCut"), ElementsAre(Pair(4, 4), Pair(4, 4), Pair(4, 4)));
  EXPECT_THAT(episodes_of("Lives"), ElementsAre(Pair(6, 6), Pair(6, 6)));
  EXPECT_THAT(episodes_of("Scored"), ElementsAre(Pair(2.5, 9), Pair(2.5, 9)));
  EXPECT_THAT(episodes_of("Numbered"), ElementsAre(Pair(6, 6), Pair(6, 6)));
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
  EXPECT_EQ(read_file(scratch / "closed"), "xxx");  // One was made to read the spaces.
}

TEST_F(Gymnasium, SolvingItsCartPole) {
  const Scratch scratch;
  EXPECT_EQ(troupe_json({"rl", "--env", "gym:CartPole-v1", "--logdir", scratch.path()})["solved"],
            true);
}

}  // namespace
}  // namespace troupe::test
