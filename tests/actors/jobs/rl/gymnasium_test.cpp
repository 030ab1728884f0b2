#include <sched.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>

#include <troupe/onnx.hpp>
#include <troupe/predictor.hpp>

#include "actors/jobs/rl/action_parts.hpp"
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

  rl::EnvironmentSpec sample(const std::string& name, const rl::GymnasiumOptions& how = {}) const {
    return rl::gymnasium(*runtime, "gym_samples:" + name, how);
  }

  /// Runs `body` in a worker, with `count` environments that have been reset.
  void with_environments(const rl::EnvironmentSpec& spec, std::int64_t count,
                         const std::function<Task<>(rl::VectorEnvironment&, Tensor)>& body) const {
    const Supervisor team(*runtime, {.max_restarts = 0});
    team.start("player", [&](Worker self) -> Task<> {
      const auto environments = spec.make_vector(self, count);
      Tensor first = co_await environments->reset(7);
      co_await body(*environments, std::move(first));
    });
    team.join();
  }

  /// The first observations as a step of their own, and then `count` steps of three environments.
  std::vector<rl::VectorStep> steps_of(const rl::EnvironmentSpec& spec, const Tensor& action,
                                       int count) const {
    std::vector<rl::VectorStep> steps;
    with_environments(spec, 3, [&](rl::VectorEnvironment& all, Tensor first) -> Task<> {
      steps.push_back({.observations = std::move(first)});
      const Tensor actions = stack_records(std::vector<Record>(3, {action}))[0];
      for (int i = 0; i < count; ++i) steps.push_back(co_await all.step(actions));
    });
    return steps;
  }

  NamedTensors unpacked(const rl::EnvironmentSpec& spec, const Tensor& rows) const {
    const Graph graph;
    const Session session(*runtime, graph);
    NamedTensors parts;
    for (const auto& [name, value] : spec.observation_parts.unpack(graph.constant(rows)))
      parts[name] = session.run({}, value);
    return parts;
  }

  /// Expects `id` to give the very steps that ordinary environments give.
  void expect_wanders(const std::string& id, const rl::GymnasiumOptions& how,
                      const std::vector<rl::VectorStep>& wanted) const {
    SCOPED_TRACE(id + testing::PrintToString(how.arguments));
    const auto steps = steps_of(rl::gymnasium(*runtime, id, how), numbers({1, 2}), 90);
    using rl::VectorStep;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      for (const auto field :
           {&VectorStep::observations, &VectorStep::rewards, &VectorStep::terminated,
            &VectorStep::truncated, &VectorStep::next_observations, &VectorStep::episode_returns,
            &VectorStep::episode_lengths}) {
        ASSERT_EQ(!(steps[i].*field), !(wanted[i].*field)) << "step " << i;
        ASSERT_TRUE(!(wanted[i].*field) || is_same(steps[i].*field, wanted[i].*field)) << i;
      }
      ASSERT_EQ(totals(steps[i]), totals(wanted[i])) << "step " << i;
    }
  }
  static std::map<std::string, std::pair<double, std::int64_t>> totals(const rl::VectorStep& step) {
    std::map<std::string, std::pair<double, std::int64_t>> all;
    for (const auto& [name, total] : step.infos) all[name] = {total.sum, total.count};
    return all;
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
    const Value x = graph.input(
        "x", choices.dtype(),
        choices.shape().rank() == 1 ? Shape{any_dim} : Shape{any_dim, choices.shape()[1]});
    write_onnx(scratch / "model.onnx", {{{"x", x}}, detail::environment_actions(spec, x)}, {});
    const NamedTensors exported =
        Predictor(*runtime, read_onnx(scratch / "model.onnx")).run({{"x", choices}});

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
  ScopedEnvironment path{"PYTHONPATH",
                         fmt::format("{0}:{0}/gym_mocks", std::string(data_file("")))};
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

TEST_F(Gymnasium, OtherSpacesCanBeNumberedAndFlattened) {
  const auto echo = [&](const char* name, const Tensor& action) {
    const rl::EnvironmentSpec spec =
        sample(name, {.flatten_observations = true, .joint_actions = true});
    const rl::Trajectory steps = collected(*runtime, spec, 1, 2, always(action));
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
  EXPECT_EQ(taken(sample("TellsGrid", {.joint_actions = true}), numbers({7, 7, 0, 11})),
            R"([{"action": [1, -1, 5, 8]}, {"action": [1, -1, 5, 8]},
                {"action": [0, -1, 5, 7]}, {"action": [1, 1, 5, 8]}])"_json);
  EXPECT_THAT(types, ElementsAre(Pair("action", "i32[1, 2, 2]")));
  EXPECT_EQ(taken(sample("TellsNested", {.joint_actions = true}), numbers({17, 17, 0, 23, 8}))[1],
            R"({"action.fire": [1, 0], "action.move.0": [1], "action.move.1": [2]})"_json);
}

TEST_F(Gymnasium, SeveralChoicesAreFactoredAndMayBeMixedWithBoxes) {
  const rl::EnvironmentSpec grid = sample("TellsGrid");
  EXPECT_THAT(std::get<rl::MultiDiscrete>(grid.actions).counts, ElementsAre(2, 3, 1, 2));
  EXPECT_EQ(taken(grid, tensor<std::int64_t>({1, 0, 0, 1, 0, 2, 0, 0}, {2, 4})),
            R"([{"action": [1, -1, 5, 8]}, {"action": [0, 1, 5, 7]}])"_json);

  const auto wanted = R"([{"action.aim": [0.5, -1], "action.gear": [1], "action.heat": [26],
                           "action.keys": [0, 1]}])"_json;
  const rl::EnvironmentSpec mixed = sample("TellsMixed");
  EXPECT_THAT(std::get<rl::Mixed>(mixed.actions).discrete.counts, ElementsAre(3, 2, 2));
  EXPECT_THAT(std::get<rl::Mixed>(mixed.actions).continuous.low, ElementsAre(-1, -1, 18));
  EXPECT_EQ(taken(mixed, tensor<float>({2, 0, 1, 0.5, -3, 30}, {1, 6})), wanted);
  const rl::EnvironmentSpec joint = sample("TellsMixed", {.joint_actions = true});
  EXPECT_EQ(taken(joint, tensor<float>({9, 0.5, -3, 30}, {1, 4})), wanted);
}

TEST_F(Gymnasium, ADictIsObservedAsNamedPartsInTheOrderOfFlatten) {
  const rl::EnvironmentSpec spec = sample(
      "Shows",
      {.arguments = {
           {"space",
            "Dict([('z', Box(0, 255, (1, 3), np.uint8)), ('a', Tuple([Discrete(3, "
            "start=-1), Box(-9, 9, (2,), float), MultiBinary(2), MultiDiscrete([2, 5])]))])"},
           {"first", "dict(z=[[1, 2, 255]], a=(-1, np.array([0.5, -2]), [0, 1], [1, 4]))"}}});
  std::vector<std::string> names;
  for (const rl::ObservationPart& part : spec.observation_parts.all()) names.push_back(part.name);
  EXPECT_THAT(names, ElementsAre("z", "a.0", "a.1", "a.2", "a.3"));
  using testing::FieldsAre;
  EXPECT_THAT(spec.observation_parts.all()[1].categories, ElementsAre(FieldsAre(3, -1)));
  EXPECT_THAT(spec.observation_parts.all()[4].categories,
              ElementsAre(FieldsAre(2, 0), FieldsAre(5, 0)));
  const Tensor wanted =
      spec.observation_parts.pack({{"z", tensor<std::uint8_t>({1, 2, 255}, {1, 3})},
                                   {"a.0", scalar(std::int64_t{-1})},
                                   {"a.1", tensor({0.5F, -2.F})},
                                   {"a.2", tensor({false, true})},
                                   {"a.3", numbers({1, 4})}});
  EXPECT_TRUE(is_same(steps_of(spec, scalar(std::int64_t{0}), 1)[1].observations,
                      stack_records(std::vector<Record>(3, {wanted}))[0]));
}

TEST_F(Gymnasium, AMaskComesFromTheObservationTheInfoOrAMethod) {
  for (const std::string source : {"observation", "info", "method"}) {
    const rl::EnvironmentSpec spec = sample("Wander", {.arguments = {{"masks", source}}});
    for (const rl::VectorStep& step : steps_of(spec, numbers({0, 1}), 12)) {
      const NamedTensors parts = unpacked(spec, step.observations.rows(2, 3));
      const auto place = as_doubles(parts.at(source == "observation" ? "place" : "observations"));
      EXPECT_THAT(parts.at("action_mask").values<bool>(),
                  ElementsAre(true, place[0] > 0.5, false, true, place[1] > 0.5));
    }
  }
  EXPECT_EQ(sample("Wander", {.arguments = {{"masks", "info"}}, .flatten_observations = true})
                .observation,
            TensorType(f32, {2}));
}

TEST_F(Gymnasium, AFactoredMaskIsExpandedForJointActions) {
  const rl::EnvironmentSpec spec =
      sample("Shows", {.arguments = {{"space", "Discrete(2)"},
                                     {"first", "1"},
                                     {"actions", "Dict(a=Discrete(2), b=Discrete(3))"},
                                     {"infos",
                                      "dict(action_mask=dict(b=[1, 0, 1], a=[0, 1])), "
                                      "dict(action_mask=[0, 0, 0, 1, 0])"}},
                       .joint_actions = true});
  const auto steps = steps_of(spec, scalar(std::int64_t{3}), 1);
  const auto mask = [&](int i) {
    return as_doubles(unpacked(spec, steps[i].observations.rows(0, 1)).at("action_mask"));
  };
  EXPECT_THAT(mask(0), ElementsAre(0, 0, 0, 1, 0, 1));
  EXPECT_THAT(mask(1), ElementsAre(0, 1, 0, 0, 1, 0));

  // An exported policy takes the environment's own mask, which here allows one action in each row.
  const Scratch scratch;
  const Graph graph;
  const rl::Model model = rl::mlp(graph, spec, {.hidden = {}, .heads = rl::Heads::action_values});
  write_onnx(scratch / "policy.onnx", rl::policy_signature(model, spec),
             Session(*runtime, graph).variables().snapshot(graph.variables()));
  const Tensor allowed = tensor({0, 1, 0, 0, 1, 1, 0, 0, 1, 0}, {2, 5}).cast(boolean);
  const NamedTensors actions =
      Predictor(*runtime, read_onnx(scratch / "policy.onnx"))
          .run({{"observations", numbers({0, 1})}, {"action_mask", allowed}});
  EXPECT_THAT(as_doubles(actions.at("action.a")), ElementsAre(1, 0));
  EXPECT_THAT(as_doubles(actions.at("action.b")), ElementsAre(2, 1));
}

TEST_F(Gymnasium, WhatDoesNotFitIsNamedByItsKey) {
  using Arguments = std::map<std::string, std::string>;
  const auto play = [&](Arguments arguments, const std::vector<std::string>& wrappers = {}) {
    arguments.insert(
        {{"space", "Dict(a=Dict(b=Box(0, 1, (2,))))"}, {"first", "{'a': {'b': [0, 1]}}"}});
    const auto spec = sample("Shows", {.arguments = arguments, .wrappers = wrappers});
    return steps_of(spec, scalar(std::int64_t{0}), 1)[1].observations;
  };
  const Arguments words{{"space", "Dict(a=Discrete(2), job=Tuple([Text(5)]))"},
                        {"first", "dict(a=1, job=('go',))"}};
  EXPECT_FAILS(
      Errc::failed,
      "\"job.0\" is a Text, which is not supported. The wrapper \"FilterObservation(['a'])",
      play(words));
  EXPECT_EQ(play(words, {"FilterObservation(['a'])"}).type(), TensorType(u8, {3, 8}));
  EXPECT_FAILS(Errc::failed, "\"action.say\" is a Text", play({{"actions", "Dict(say=Text(5))"}}));
  EXPECT_FAILS(Errc::failed, "\"a.b\" does not fit its space: it has the shape (), not (2,)",
               play({{"later", "{'a': {'b': 0}}"}}));
  EXPECT_FAILS(Errc::failed, "\"a.b\" does not fit its space: it lacks the key 'b'",
               play({{"later", "{'a': {}}"}}));
  EXPECT_FAILS(Errc::failed, "\"action_mask\" does not fit its space: it has 1 values, not 2",
               play({{"infos", "dict(action_mask=[1]), {}"}}));
  EXPECT_FAILS(Errc::failed, "the info does not give it",
               play({{"infos", "dict(action_mask=[1, 1]), {}"}}));
  EXPECT_FAILS(Errc::failed, "the first reset's has none",
               play({{"infos", "{}, dict(action_mask=[1, 1])"}}));
}

TEST_F(Gymnasium, ArgumentsAreLiteralsOrText) {
  EXPECT_FAILS(Errc::failed,
               "{'a': 0.001, 'b': [True, None, {'c': False}], 'd': '1+x=2', 'e': '7', 'f': ''}",
               sample("Arguments", {.arguments = {{"a", "1e-3"},
                                                  {"b", "[true, None, {\"c\": false}]"},
                                                  {"d", "1+x=2"},
                                                  {"e", "'7'"},
                                                  {"f", ""}}}));
  EXPECT_FAILS(Errc::failed, "((4, 'x'), {'on': True})",
               sample("Wander", {.wrappers = {"gym_samples.tell_arguments(4, 'x', on=true)"}}));
  EXPECT_FAILS(Errc::failed, "is not a name with literal arguments",
               sample("Wander", {.wrappers = {"TimeLimit(len('ab'))"}}));
  EXPECT_FAILS(Errc::failed, "\"Nothing\" is not found",
               sample("Wander", {.wrappers = {"Nothing"}}));
}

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

TEST_F(Gymnasium, WrappersApplyInOrder) {
  const rl::GymnasiumOptions how{
      .wrappers = {"gymnasium.wrappers:ReshapeObservation((2, 1))", "FrameStackObservation(4)"}};
  EXPECT_EQ(sample("Wander", how).observation, TensorType(f32, {4, 2, 1}));
}

TEST_F(Gymnasium, FiniteNumbersOfInfosAreSummedUnderABoundedNumberOfKeys) {
  const auto steps = steps_of(sample("Wander"), numbers({0, 0}), 172);
  for (const int i : {86, 172}) {
    EXPECT_THAT(totals(steps[i]),
                ElementsAre(Pair("leg.down", Pair(258, 258)), Pair("speed", Pair(645, 258))));
  }
  const rl::GymnasiumOptions many{.arguments = {{"space", "Discrete(2)"},
                                                {"first", "0"},
                                                {"infos", "{}, dict.fromkeys(range(999), 1)"}}};
  EXPECT_EQ(steps_of(sample("Shows", many), scalar(std::int64_t{0}), 86)[86].infos.size(), 100);
}

TEST_F(Gymnasium, VectorEnvironmentsGiveTheSameStepsHoweverTheyReset) {
  for (const std::string masks : {"None", "observation", "info"}) {
    rl::GymnasiumOptions how{.arguments = {{"masks", masks}}};
    const auto wanted = steps_of(sample("Wander", how), numbers({1, 2}), 90);
    EXPECT_GT(std::ranges::count_if(wanted, [](auto& step) { return !!step.next_observations; }),
              30);
    expect_wanders("vector:gym_samples:Wanderers", how, wanted);
    expect_wanders("envpool:Wander", how, wanted);
    for (const std::string mode : {"NextStep", "SameStep", "Disabled"}) {
      how.arguments["vector_kwargs"] = "{'autoreset_mode': '" + mode + "'}";
      expect_wanders("vector:gym_samples:Wander", how, wanted);
    }
  }
}

TEST_F(Gymnasium, AVectorEnvironmentGivesMasksByMethodAndRecordedReturns) {
  const rl::GymnasiumOptions how{.arguments = {{"masks", "method"}},
                                 .wrappers = {"RecordEpisodeStatistics", "ClipReward(0.0, 0.5)"}};
  const auto wanted = steps_of(sample("Wander", how), numbers({1, 2}), 30);
  const auto steps =
      steps_of(rl::gymnasium(*runtime, "vector:gym_samples:Wander", how), numbers({1, 2}), 30);
  for (std::size_t i = 1; i < steps.size(); ++i) {
    EXPECT_TRUE(is_same(steps[i].observations, wanted[i].observations));
    EXPECT_THAT(as_doubles(steps[i].rewards), testing::Each(0.5));
    if (!wanted[i].episode_returns) continue;
    EXPECT_TRUE(is_same(steps[i].episode_returns, wanted[i].episode_returns));
    EXPECT_TRUE(is_same(steps[i].episode_lengths, wanted[i].episode_lengths));
  }
}

TEST_F(Gymnasium, ItRendersItsFirstEnvironmentIfAskedTo) {
  Tensor frame;
  const auto render = [&](rl::VectorEnvironment& all, Tensor) -> Task<> {
    frame = co_await all.render();
  };
  for (const std::string kind : {"", "vector:"}) {
    const auto spec = rl::gymnasium(*runtime, kind + "gym_samples:Wander", {.renders = true});
    EXPECT_EQ(spec.frames_per_second, 12);
    with_environments(spec, 2, render);
    EXPECT_EQ(frame.type(), TensorType(u8, {2, 3, 3}));
    EXPECT_EQ(as_doubles(frame).back(), 17);
  }
  EXPECT_FAILS(Errc::unsupported, "\"renders\"", with_environments(sample("Wander"), 1, render));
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
