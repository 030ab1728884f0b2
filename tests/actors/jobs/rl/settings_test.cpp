#include "tests/support/environments.hpp"

namespace troupe::test {
namespace {

rl::Settings completed(const Metadata& chosen, const std::optional<Metadata>& saved = {},
                       int most_workers = 4, int ranks = 1) {
  rl::Settings settings(chosen, saved);
  settings.complete(rl::builtin("CartPole-v1"), most_workers, ranks);
  return settings;
}

TEST(RlSettings, ATaskHasItsDefaultsWhoeverMakesIt) {
  for (const char* task : {"CartPole-v1", "gym:CartPole-v1", "python:CartPole-v1"})
    EXPECT_EQ(completed({{"env", task}}).agent(1).gamma, 0.98) << task;
  EXPECT_EQ(completed({{"env", "python:mine"}}).agent(1).gamma, 0.99);
}

TEST(RlSettings, TheDefaultWorkersShareTheAlgorithmsEnvironments) {
  const auto layout = [](const Metadata& chosen, int most_workers, int ranks) {
    const rl::AgentOptions options = completed(chosen, {}, most_workers, ranks).agent(1);
    return std::pair<int, int>(options.workers, options.environments);
  };
  EXPECT_EQ(layout({}, 1, 1), std::pair(1, 8));
  EXPECT_EQ(layout({}, 64, 1), std::pair(8, 1));
  EXPECT_EQ(layout({{"workers", "2"}}, 1, 1), std::pair(2, 4));
  EXPECT_EQ(layout({{"algo", "dqn"}}, 64, 2), std::pair(2, 2));
}

TEST(RlSettings, AResumedRunInheritsThemAndOnlyAnEvaluationMayChangeItsTask) {
  const rl::Settings first = completed({{"env", "gym:A"}, {"env-arg", "g=2"}, {"rate", "0.5"}});
  const Metadata saved = first.agent(10).metadata;
  EXPECT_EQ(completed({}, saved).all(), first.all());
  EXPECT_EQ(completed({{"rate", "0.25"}}, saved).number("rate"), 0.25);
  EXPECT_FAILS(Errc::invalid_argument, "whose env-arg g is 2, not 3. Use another logdir",
               completed({{"env-arg", "g=3"}}, saved));
  const rl::Settings other({{"env", "gym:B"}, {"env-arg", "h=1"}}, saved, {.evaluates = true});
  EXPECT_THAT(other.gymnasium_options().arguments,
              testing::ElementsAre(testing::Pair("g", "2"), testing::Pair("h", "1")));
}

TEST(RlSettings, MistakesAreSpelledAsTheCallerSpellsThem) {
  const rl::SettingsOptions quoted{
      .spell = [](std::string_view name) { return '<' + std::string(name) + '>'; }};
  EXPECT_FAILS(Errc::invalid_argument, "<tau> does not apply to <algo> ppo",
               rl::Settings({{"tau", "1"}}, {}, quoted));
  EXPECT_FAILS(Errc::invalid_argument, "no setting <gama>",
               rl::Settings({{"gama", "1"}}, {}, quoted));
  EXPECT_FAILS(Errc::invalid_argument, "complete first", rl::Settings({}, {}).agent(1));
  EXPECT_FAILS(Errc::invalid_argument, "lstm-units: \"0\" is not a whole number",
               completed({{"model", "lstm"}, {"lstm-units", "0"}}));
}

}  // namespace
}  // namespace troupe::test
