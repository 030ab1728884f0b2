#pragma once

#include <fmt/core.h>

#include <sys/wait.h>

#include <sstream>

#include <troupe/onnx.hpp>
#include <troupe/predictor.hpp>

#include "actors/jobs/rl/action_parts.hpp"
#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/environments.hpp"

namespace troupe::test {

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

}  // namespace troupe::test
