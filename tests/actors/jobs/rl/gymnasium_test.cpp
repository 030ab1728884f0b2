#include "tests/actors/jobs/rl/gymnasium_fixture.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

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
  EXPECT_FAILS(Errc::failed, "render_mode=", with_environments(sample("Wander"), 1, render));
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

}  // namespace
}  // namespace troupe::test
