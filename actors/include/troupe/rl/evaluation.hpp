#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include <troupe/rl/model.hpp>
#include <troupe/session.hpp>

namespace troupe::rl {

struct EvaluationOptions {
  std::int64_t episodes = 10;
  std::uint64_t seed = 0;
  /// If an episode has not ended after this many steps, the evaluation fails. With `truncates`, the
  /// episode counts with the rewards that it has by then.
  std::int64_t longest_episode = 100'000;
  bool truncates = false;
  /// The evaluation also fails if a reset or a step takes longer than this.
  std::chrono::nanoseconds step_deadline = std::chrono::minutes(5);
  /// How often the environment may crash, and its episode be played anew, before the evaluation
  /// fails.
  int max_restarts = 0;
  /// A file for a video of the first episode: see `VideoWriter`.
  std::filesystem::path video{};
  /// Called with each episode's return. It must not block.
  std::function<void(double)> on_episode{};
  /// Called before each step. If it returns true, the evaluation fails with `Errc::cancelled`.
  std::function<bool()> should_stop{};
};

struct Evaluation {
  double mean_return() const;

  std::vector<double> returns{};  ///< Of each episode, in order.
  std::int64_t steps = 0;         ///< In all the episodes.
};

/// Plays episodes one after another in a new environment, always with the most likely action. It
/// uses the weights that `session` has when it starts, so training may go on meanwhile.
Task<Evaluation> async_evaluate(Parent parent, Session session, Model model, EnvironmentSpec spec,
                                EvaluationOptions options = {});
Evaluation evaluate(const Parent& parent, const Session& session, const Model& model,
                    const EnvironmentSpec& spec, const EvaluationOptions& options = {});

}  // namespace troupe::rl
