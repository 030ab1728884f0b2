#include <troupe/rl/collector.hpp>

#include "actors/jobs/rl/spaces.hpp"
#include "actors/jobs/rl/sync_vector_environment.hpp"
#include "engine/memory/ledger.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

/// A tensor that takes one step's tensor at a time, along a new first axis.
class StepColumn {
 public:
  void put(Index time, Index steps, const Tensor& step) {
    if (time == 0) {
      type_ = step.type();
      all = allocate_tensor(rows_of(steps, type_));
      next_ = static_cast<std::byte*>(mutable_data(all));
    }
    require_type("a result of the policy", step, type_);
    next_ = kernels::copy_bytes(step.bytes(), next_);
  }

  Tensor all;

 private:
  TensorType type_;
  std::byte* next_ = nullptr;
};

/// Writes the steps of a rollout straight into a trajectory's tensors.
class TrajectoryWriter {
 public:
  TrajectoryWriter(Index steps, const TensorType& observations, CollectOptions options)
      : steps_(steps), observations_type_(observations), options_(options) {
    next_rows_.reserve(steps * observations.shape[0]);
  }

  void put(Index time, const Tensor& observations, const Record& chosen, const VectorStep& step) {
    if (time == 0) chosen_.resize(chosen.size());
    if (chosen.size() != chosen_.size())
      fail(Errc::shape_mismatch, "the policy gave {} tensors, and then {}", chosen_.size(),
           chosen.size());
    for (std::size_t i = 0; i < chosen.size(); ++i) chosen_[i].put(time, steps_, chosen[i]);
    observations_.put(time, steps_, observations);
    rewards_.put(time, steps_, step.rewards);
    terminated_.put(time, steps_, step.terminated);
    truncated_.put(time, steps_, step.truncated);
    if (options_.next_observations) next_observations_.put(time, steps_, step.next_observations);

    const std::span<const bool> terminated = step.terminated.values<bool>();
    const std::span<const bool> truncated = step.truncated.values<bool>();
    const Index rows = std::ssize(terminated);
    for (Index i = 0; i < rows; ++i) {
      if (time + 1 < steps_ && !terminated[i] && !truncated[i]) {
        next_rows_.push_back(((time + 1) * rows) + i);
        continue;
      }
      next_rows_.push_back((steps_ * rows) + finals_++);
      const Index width = observations_type_.bytes() / rows;
      const auto row = step.next_observations.bytes().subspan(i * width, width);
      final_bytes_.insert(final_bytes_.end(), row.begin(), row.end());
    }
  }

  void move_to(Trajectory& trajectory) {
    trajectory.observations = std::move(observations_.all);
    trajectory.actions = std::move(chosen_[0].all);
    trajectory.rewards = std::move(rewards_.all);
    trajectory.next_observations = std::move(next_observations_.all);
    trajectory.terminated = std::move(terminated_.all);
    trajectory.truncated = std::move(truncated_.all);
    for (StepColumn& extra : std::span(chosen_).subspan(1))
      trajectory.extras.push_back(std::move(extra.all));
    trajectory.final_observations =
        copy_to_tensor({observations_type_.dtype, with_dim(observations_type_.shape, 0, finals_)},
                       final_bytes_.data(), nullptr, {});
    trajectory.next_rows = tensor(next_rows_, trajectory.rewards.shape());
  }

 private:
  Index steps_;
  TensorType observations_type_;
  CollectOptions options_;
  StepColumn observations_, rewards_, next_observations_, terminated_, truncated_;
  std::vector<StepColumn> chosen_;
  std::vector<Index> next_rows_;
  Index finals_ = 0;
  std::vector<std::byte> final_bytes_;
};

}  // namespace

Collector::Collector(const Worker& self, const EnvironmentSpec& spec, std::int64_t environments,
                     std::uint64_t seed)
    : actions_(spec.actions), parts_(spec.observation_parts), seed_(seed) {
  require_valid(spec);
  if (environments < 1) fail(Errc::invalid_argument, "a collector needs at least 1 environment");
  observations_type_ = rows_of(environments, spec.observation);
  environments_ = spec.make ? make_sync_vector_environment(self, spec, environments)
                            : spec.make_vector(self, environments);
  if (!environments_) fail(Errc::invalid_argument, "\"{}\" was made null", spec.name);
}

void Collector::require_usable_rows(std::string_view what, const Tensor& observations) const {
  require_usable(what, observations, observations_type_);
  require_usable(parts_, observations);
}

void Collector::check_and_complete(VectorStep& step) const {
  const Shape each{observations_type_.shape[0]};
  require_usable_rows("the environments' tensor of observations", step.observations);
  require_usable("the environments' tensor of rewards", step.rewards, {f32, each});
  for (const Tensor* ends : {&step.terminated, &step.truncated}) {
    require_type("the environments' terminated or truncated", *ends, {boolean, each});
    if (step.next_observations || std::ranges::count(ends->values<bool>(), true) == 0) continue;
    fail(Errc::invalid_argument, "an episode has ended, but its step has no next_observations");
  }
  if (step.next_observations) {
    require_usable_rows("the environments' next_observations", step.next_observations);
  } else {
    step.next_observations = step.observations;
  }
  if (!step.episode_returns && !step.episode_lengths) return;
  require_usable("the environments' episode_returns", step.episode_returns, {f64, each});
  require_type("the environments' episode_lengths", step.episode_lengths, {i64, each});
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

Task<Trajectory> Collector::async_collect(std::int64_t steps, Policy policy,
                                          CollectOptions options) {
  if (steps < 1 || !policy)
    fail(Errc::invalid_argument, "async_collect needs a policy, and at least 1 step");
  const std::int64_t rows = observations_type_.shape[0];
  Tensor observations = std::move(observations_);
  if (!observations) {
    in_progress_.assign(rows, {});
    observations = co_await environments_->reset(std::exchange(seed_, seed_ + rows));
    require_usable_rows("the environments' tensor of observations", observations);
  }

  Trajectory trajectory;
  TrajectoryWriter writer(steps, observations_type_, options);
  for (std::int64_t time = 0; time < steps; ++time) {
    const Record chosen = co_await policy(observations);
    if (chosen.empty()) fail(Errc::invalid_argument, "the policy gave no actions");
    Tensor actions = fit_actions(actions_, chosen[0], rows);
    VectorStep step = co_await environments_->step(std::move(actions));
    check_and_complete(step);
    track_episodes(step, time, trajectory.episodes);
    for (const auto& [name, total] : step.infos) trajectory.infos[name] += total;
    writer.put(time, observations, chosen, step);
    observations = std::move(step.observations);
  }
  writer.move_to(trajectory);
  observations_ = std::move(observations);
  co_return trajectory;
}

}  // namespace troupe::rl
