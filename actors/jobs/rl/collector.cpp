#include <troupe/rl/collector.hpp>

#include "actors/jobs/rl/sync_vector_environment.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

/// Checks `step`, and fills in its final observations.
void complete(VectorStep& step, const TensorType& observations) {
  const Shape each{observations.shape[0]};
  require_usable("the environments' tensor of observations", step.observations, observations);
  require_usable("the environments' tensor of rewards", step.rewards, {f32, each});
  for (const Tensor* ends : {&step.terminated, &step.truncated}) {
    require_usable("the environments' terminated or truncated", *ends, {boolean, each});
    if (step.next_observations || std::ranges::count(ends->values<bool>(), true) == 0) continue;
    fail(Errc::invalid_argument, "an episode has ended, but its step has no next_observations");
  }
  if (step.next_observations) {
    require_usable("the environments' next_observations", step.next_observations, observations);
  } else {
    step.next_observations = step.observations;
  }
  if (!step.episode_returns && !step.episode_lengths) return;
  require_usable("the environments' episode_returns", step.episode_returns, {f64, each});
  require_usable("the environments' episode_lengths", step.episode_lengths, {i64, each});
}

}  // namespace

Collector::Collector(const Worker& self, const EnvironmentSpec& spec, std::int64_t environments,
                     std::uint64_t seed)
    : actions_(spec.actions), seed_(seed) {
  require_valid(spec);
  if (environments < 1) fail(Errc::invalid_argument, "a collector needs at least 1 environment");
  observations_type_ = {spec.observation.dtype, with_rows(environments, spec.observation.shape)};
  environments_ =
      spec.make ? make_in_turn(self, spec, environments) : spec.make_vector(self, environments);
  if (!environments_) fail(Errc::invalid_argument, "\"{}\" was made null", spec.name);
}

void Collector::count(const VectorStep& step, std::int64_t time, std::vector<Episode>& ended) {
  const std::span<const float> rewards = step.rewards.values<float>();
  const std::span<const bool> terminated = step.terminated.values<bool>();
  const std::span<const bool> truncated = step.truncated.values<bool>();
  for (std::int64_t i = 0; i < std::ssize(rewards); ++i) {
    Episode& episode = in_progress_[i];
    episode = {episode.total_reward + rewards[i], episode.length + 1,
               (time * std::ssize(rewards)) + i};
    const bool is_over = terminated[i] || truncated[i];
    if (!step.episode_lengths) {
      if (is_over) ended.push_back(episode);
    } else if (const auto length = step.episode_lengths.values<std::int64_t>()[i]; length > 0) {
      ended.push_back({step.episode_returns.values<double>()[i], length, episode.end});
    }
    if (is_over) episode = {};
  }
}

Task<Trajectory> Collector::async_collect(std::int64_t steps, Policy policy) {
  if (steps < 1 || !policy)
    fail(Errc::invalid_argument, "async_collect needs a policy, and at least 1 step");
  const std::int64_t rows = observations_type_.shape[0];
  Tensor observations = std::move(observations_);
  if (!observations) {
    in_progress_.assign(rows, {});
    observations = co_await environments_->reset(std::exchange(seed_, seed_ + rows));
    require_usable("the environments' tensor of observations", observations, observations_type_);
  }

  std::vector<Record> transitions;
  std::vector<Episode> ended;
  for (std::int64_t time = 0; time < steps; ++time) {
    Record chosen = co_await policy(observations);
    if (chosen.empty()) fail(Errc::invalid_argument, "the policy gave no actions");
    Tensor actions = fit_actions(actions_, chosen[0], rows);
    VectorStep step = co_await environments_->step(std::move(actions));
    complete(step, observations_type_);
    count(step, time, ended);
    chosen.insert(chosen.end(), {observations, step.rewards, step.next_observations,
                                 step.terminated, step.truncated});
    transitions.push_back(std::move(chosen));
    observations = std::move(step.observations);
  }
  const Record all = stack_records(transitions);
  const auto own = all.end() - 5;
  observations_ = std::move(observations);
  co_return Trajectory{
      own[0],          all[0], own[1], own[2], own[3], own[4], Record(all.begin() + 1, own),
      std::move(ended)};
}

}  // namespace troupe::rl
