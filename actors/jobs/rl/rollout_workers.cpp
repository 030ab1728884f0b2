#include "actors/jobs/rl/rollout_workers.hpp"

#include <troupe/ops.hpp>

#include "actors/core/supervision/worker.hpp"
#include "actors/jobs/rl/reused_tensor.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe::detail {
namespace {

std::string rollout_worker_name(std::int64_t index) { return fmt::format("w{}", index); }

/// `options` for a service that all ranks share, and that lives on rank 0.
template <class Options>
Options shared_from_chief(Options options, const std::optional<Channel>& ranks) {
  if (!ranks) return options;
  options.name += " of " + ranks->name();
  options.rank = 0;
  return options;
}

}  // namespace

RolloutWorkers::RolloutWorkers(const Supervisor& root, const AgentConfig& config,
                               const rl::BaseAlgorithm& algorithm,
                               const std::optional<SummaryWriter>& logs,
                               const std::optional<Channel>& ranks)
    : config_(config),
      algorithm_(algorithm),
      publisher_(root, shared_from_chief(rl::WeightPublisherOptions(), ranks)),
      rollouts_(root, shared_from_chief(QueueOptions{.capacity = algorithm.traits().batch,
                                                     .name = "trajectories"},
                                        ranks)),
      draw_(config.scope.input("draw", i64, {})),
      steps_(config.scope.input("steps", i64, {})),
      policy_fetches_(algorithm.act({config.options.seed, draw_}, steps_)) {
  const TensorType actions = actions_type(config.environment.actions, any_dim);
  if (policy_fetches_.empty() || policy_fetches_[0].dtype() != actions.dtype ||
      !policy_fetches_[0].shape().is_compatible(actions.shape))
    fail(Errc::shape_mismatch, "{} must act with {}", algorithm.traits().name, actions);
  if (config.model.state) policy_fetches_.push_back(config.model.next_state);
  policy_variables_ = variables_read_by(policy_fetches_);
  std::vector<Value> needed = policy_fetches_;
  std::ranges::copy(algorithm.published(), std::back_inserter(needed));
  published_ = variables_read_by(needed);
  // Rounding down gives the fewest workers to rank 0, which also runs the learner.
  const auto first_worker_of = [&](int rank) {
    return config.options.workers * rank / (ranks ? ranks->size() : 1);
  };
  const int rank = ranks ? ranks->rank() : 0;
  for (int index = first_worker_of(rank); index < first_worker_of(rank + 1); ++index) {
    WorkerState& state = workers_.emplace_back();
    state.index = index;
    if (logs) state.log = logs->run("workers/" + rollout_worker_name(index));
  }
}

Task<> RolloutWorkers::start(Supervisor run_supervisor, Supervisor worker_supervisor,
                             std::shared_ptr<void> owner, std::int64_t steps) {
  steps_before_run_ = steps;
  for (WorkerState& state : workers_) {
    state.draws = steps;
    if (state.log) co_await state.log->async_mark_start(steps + 1);
    worker_supervisor.start(rollout_worker_name(state.index), [this, &state, owner](Worker self) {
      return run_worker(std::move(self), state);
    });
  }
  run_supervisor.start("watchdog", [this, owner, path = worker_supervisor.path()](Worker self) {
    return run_watchdog(std::move(self), path);
  });
}

Task<> RolloutWorkers::publish(std::int64_t version, std::int64_t steps) const {
  rl::Weights weights{.version = version};
  weights.tensors = co_await config_.session.variables().async_snapshot(published_);
  weights.tensors[steps_.name()] = scalar(steps);
  co_await publisher_.async_publish(std::move(weights));
}

// The supervisor limits restarts per period, so it would restart for ever an environment that fails
// every time, but slowly. `max_failed_rollouts` ends such a run.
Task<> RolloutWorkers::run_worker(Worker self, WorkerState& state) {
  try {
    co_await send_rollouts(self, state);
  } catch (...) {
    if (self.stop_requested() || state.failures++ < config_.options.max_failed_rollouts) throw;
    rollouts_.close(blamed_on_worker(self.path(), std::current_exception()));
  }
}

Task<> RolloutWorkers::send_rollouts(Worker self, WorkerState& state) {
  const rl::AgentOptions& options = config_.options;
  // The seed differs for each worker, each restart and each resume, so that none repeats episodes.
  const std::uint64_t seed = kernels::random_below(
      {options.seed + 0x9E3779B97F4A7C15U, static_cast<std::uint64_t>(steps_before_run_)},
      (self.restarts() * options.workers) + state.index, std::uint64_t{1} << 31U);
  rl::Collector collector(self, config_.environment, options.environments, seed);
  CarriedState carried(config_.model, options.environments);
  while (true) {
    rl::Weights weights = co_await publisher_.async_latest(state.used_version);
    Feeds feeds = weights.feeds(policy_variables_);
    feeds.push_back({steps_, weights.tensors.at(steps_.name())});
    Rollout rollout{.worker = state.index, .version = weights.version};
    rollout.trajectory = co_await collect(self, state, collector, carried, std::move(feeds));
    co_await algorithm_.prepare(rollout.trajectory, weights);
    weights.tensors.clear();  // The learner can update in place what nobody else holds.
    // The worker logs before it hands in the rollout, so a checkpoint is never ahead of its logs.
    co_await log_rollout(state, rollout.trajectory);
    const bool has_episodes = !rollout.trajectory.episodes.empty();
    Record packed = std::move(rollout).pack();
    try {
      co_await rollouts_.async_push(std::move(packed));
    } catch (const Error& error) {
      if (error.code() != Errc::closed) throw;
      co_return;
    }
    if (has_episodes) state.failures = 0;
    if (algorithm_.traits().is_synchronous) state.used_version = weights.version;
  }
}

Task<rl::Trajectory> RolloutWorkers::collect(Worker self, WorkerState& state,
                                             rl::Collector& collector, CarriedState& carried,
                                             Feeds feeds) {
  // The environments are stepping for the whole rollout, except while the policy runs.
  const std::shared_ptr<void> on_exit(nullptr, [&](void*) { state.stepping_since = not_stepping; });
  state.stepping_since = self.now();
  const std::size_t own = feeds.size();
  feeds.insert(feeds.end(), {{config_.model.observations}, {draw_}});
  ReusedTensor draw({i64, {}});
  const rl::Policy choose = [&](const Tensor& observations) -> Task<Record> {
    state.stepping_since.store(not_stepping, std::memory_order_relaxed);
    feeds.resize(own + 2);
    feeds[own].tensor = observations;
    feeds[own + 1].tensor = {};
    draw.rewrite<std::int64_t>()[0] = (state.draws++ * config_.options.workers) + state.index;
    feeds[own + 1].tensor = draw.get();
    carried.feed(collector, feeds);
    Record chosen =
        co_await config_.workers_session.async_run(std::cref(feeds), std::cref(policy_fetches_));
    carried.take(chosen);
    state.stepping_since.store(self.now(), std::memory_order_relaxed);
    co_return chosen;
  };
  try {
    const rl::CollectOptions compact{.next_observations = false};
    rl::Trajectory trajectory =
        co_await collector.async_collect(config_.options.rollout_steps, choose, compact);
    carried.set_states(trajectory);
    co_return trajectory;
  } catch (...) {
    if (state.stepping_since.load() != not_stepping && !self.stop_requested()) {
      const std::lock_guard lock(crashes_mutex_);
      crashes_ = {crashes_.count + 1, std::current_exception()};
    }
    throw;
  }
}

RolloutWorkers::Crashes RolloutWorkers::crashes() const {
  const std::lock_guard lock(crashes_mutex_);
  return crashes_;
}

// The logged step is the worker's own count times the number of workers. That estimates the job's
// count, so the worker's curve lines up with the learner's.
Task<> RolloutWorkers::log_rollout(WorkerState& state, const rl::Trajectory& trajectory) const {
  const std::int64_t before = std::exchange(state.steps, state.steps + trajectory.rewards.size());
  if (!state.log) co_return;
  const auto job_step = [&](std::int64_t own) {
    return steps_before_run_ + (own * config_.options.workers);
  };
  for (const rl::Episode& episode : trajectory.episodes) {
    const std::int64_t step = job_step(before + episode.end + 1);
    co_await state.log->async_scalar("episode/return", episode.total_reward, step);
    co_await state.log->async_scalar("episode/length", static_cast<double>(episode.length), step);
  }
  for (const auto& [name, total] : trajectory.infos) state.infos[name] += total;
  if (!passes_multiple(job_step(before), job_step(state.steps), config_.options.log_every))
    co_return;
  const rl::InfoTotals infos = std::exchange(state.infos, {});
  for (const auto& info : infos) {
    if (info.second.count <= 0) continue;
    co_await state.log->async_scalar("info/" + info.first,
                                     info.second.sum / static_cast<double>(info.second.count),
                                     job_step(state.steps));
  }
}

Task<> RolloutWorkers::run_watchdog(Worker self, std::string workers_path) {
  const std::chrono::nanoseconds deadline = config_.options.step_deadline;
  while (true) {
    const Clock::Time now = self.now();
    std::chrono::nanoseconds longest{};
    for (const WorkerState& state : workers_) {
      longest = std::max(longest, now - std::min(now, state.stepping_since.load()));
      if (longest < deadline) continue;
      const Error late =
          make_error(Errc::deadline_exceeded, "its environment has not answered for {:g} s",
                     std::chrono::duration<double>(deadline).count());
      rollouts_.close(blamed_on_worker(workers_path + '/' + rollout_worker_name(state.index),
                                       std::make_exception_ptr(late)));
      co_return;
    }
    co_await self.async_sleep(deadline - longest);
  }
}

}  // namespace troupe::detail
