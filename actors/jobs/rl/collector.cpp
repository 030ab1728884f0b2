#include <troupe/rl/collector.hpp>

#include "actors/jobs/rl/spaces.hpp"
#include "actors/jobs/rl/sync_vector_environment.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

/// Positions in the record of one step. The policy's results come last, as their number varies.
enum TransitionField : std::uint8_t {
  observations_field,
  rewards_field,
  next_observations_field,
  terminated_field,
  truncated_field,
  actions_field,
  first_extra_field
};

/// Checks `step`, and sets its `next_observations` if the environments left those null.
void check_and_complete(VectorStep& step, const TensorType& observations) {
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
  environments_ = spec.make ? make_sync_vector_environment(self, spec, environments)
                            : spec.make_vector(self, environments);
  if (!environments_) fail(Errc::invalid_argument, "\"{}\" was made null", spec.name);
}

void Collector::track_episodes(const VectorStep& step, std::int64_t time,
                               std::vector<Episode>& ended) {
  const std::span<const float> rewards = step.rewards.values<float>();
  const std::span<const bool> terminated = step.terminated.values<bool>();
  const std::span<const bool> truncated = step.truncated.values<bool>();
  for (std::int64_t i = 0; i < std::ssize(rewards); ++i) {
    Episode& episode = in_progress_[i];
    episode = {.total_reward = episode.total_reward + rewards[i],
               .length = episode.length + 1,
               .end = (time * std::ssize(rewards)) + i};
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
    check_and_complete(step, observations_type_);
    track_episodes(step, time, ended);
    chosen.insert(chosen.begin(), {observations, step.rewards, step.next_observations,
                                   step.terminated, step.truncated});
    transitions.push_back(std::move(chosen));
    observations = std::move(step.observations);
  }
  const Record all = stack_records(transitions);
  observations_ = std::move(observations);
  co_return Trajectory{.observations = all[observations_field],
                       .actions = all[actions_field],
                       .rewards = all[rewards_field],
                       .next_observations = all[next_observations_field],
                       .terminated = all[terminated_field],
                       .truncated = all[truncated_field],
                       .extras = Record(all.begin() + first_extra_field, all.end()),
                       .episodes = std::move(ended)};
}

}  // namespace troupe::rl
