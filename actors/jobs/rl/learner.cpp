#include "actors/jobs/rl/learner.hpp"

#include <boost/asio/as_tuple.hpp>
#include <cmath>
#include <numeric>

#include "actors/jobs/rl/agent_format.hpp"
#include "actors/jobs/rl/status_payload.hpp"
#include "actors/net/channel.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t return_window = 100;

/// Twice the lag that equally fast workers can have. Before the learner takes a rollout, it may
/// learn from one of every other worker (`workers / batch` updates) and from a full queue (one
/// update), and finish the update that it was in.
std::int64_t default_max_lag(int workers, int batch) {
  return 2 * (kernels::ceil_div(workers, batch) + 2);
}

}  // namespace

Learner::Learner(const Supervisor& root, AgentConfig config)
    : SupervisedJob(root, config.options.supervisor, config.options.logdir,
                    config.options.keep_checkpoints,
                    std::exchange(config.options.resume_from, std::nullopt)),
      config_(std::move(config)),
      workers_(root, config_, *algorithm_, logs_, ranks_),
      max_lag_(options_.max_lag.value_or(
          default_max_lag(options_.workers, algorithm_->traits().batch))) {}

void Learner::stop_collecting() noexcept {
  request_stop();
  workers_.rollouts().close();
}

JobSettings Learner::job_settings() const {
  JobSettings all = config_.job_settings();
  all["the algorithm"] = algorithm_->describe();
  return all;
}

bool Learner::should_stop() const {
  return status_.solved || status_.steps >= options_.max_steps || is_stop_requested();
}

Task<> Learner::coordinate() {
  if (ranks_) co_await agree(*ranks_, job_settings());
  co_await restore();
  if (logs_ && is_chief()) {
    co_await logs_->async_mark_start(status_.steps + 1);
    co_await logs_->async_graph(config_.graph);
    // A directory that cannot be written then fails the run before it has done any work.
    co_await logs_->async_flush();
  }
  co_await call_hook(options_.on_start);
  started_at_ = clock_->now();
  const std::int64_t resumed_episodes = status_.episodes;
  if (!should_stop())
    co_await workers_.start(run_supervisor_, worker_supervisor_, shared_from_this(), status_.steps);
  if (is_chief()) co_await learn();
  if (ranks_) co_await share_result();
  status_.restarts = co_await flush_and_count_restarts();
  if (status_.episodes == resumed_episodes) co_await fail_if_crashing();
}

Task<> Learner::fail_if_crashing() {
  const RolloutWorkers::Crashes own = workers_.crashes();
  Tensor all = scalar(own.count);
  if (ranks_) all = co_await ranks_->all_reduce(all, ReduceOp::sum);
  const auto count = all.item<std::int64_t>();
  // A task may simply have very long episodes, so a single crash is not taken as the cause.
  if (count < 2) co_return;
  fail(Errc::failed, "no episode has finished, and the environments have crashed {} times{}", count,
       own.last ? ". The last: " + Error::blame({}, own.last).message() : ", on other ranks");
}

Task<> Learner::learn() {
  while (!should_stop()) {
    co_await publish_weights();
    const std::int64_t before = status_.steps;
    std::vector<Record> batch = co_await next_rollouts();
    if (batch.empty()) break;
    status_.losses = co_await algorithm_->learn(std::move(batch), status_.version);
    ++status_.version;
    for (const auto& [tag, loss] : status_.losses) {
      if (std::isfinite(loss)) continue;
      fail(Errc::failed,
           "{} is {} at step {}. Scale the rewards or the observations down, or lower the rate",
           tag, loss, status_.steps);
    }
    const auto is_due = [&](std::int64_t every) {
      return every > 0 && status_.steps / every > before / every;
    };
    if (is_due(options_.log_every)) co_await log();
    co_await call_hook(options_.after_update);
    if (is_due(options_.checkpoint_every)) co_await save();
  }
  workers_.rollouts().close();
  co_await save();
  co_await checkpointer_.finish_save();
}

Task<> Learner::share_result() {
  const Payload result = co_await ranks_->broadcast(payload_of(status_));
  update_status(result, status_);
  // The workers must have stopped before their logs are flushed. The learning is done, so an error
  // from a worker that crashes while it stops is ignored.
  co_await worker_supervisor_.async_stop(asio::as_tuple(DefaultToken()));
  co_await share_variables(*ranks_, session().variables(), all_variables_);
}

Task<> Learner::restore() {
  LatestCheckpoint latest = co_await checkpointer_.load_latest();
  status_.skipped_checkpoints = std::move(latest.skipped);
  if (!latest.checkpoint) co_return;
  Checkpoint checkpoint = rl::migrate(std::move(*latest.checkpoint), config_.environment);
  const auto returns = checkpoint.tensors.find(returns_name);
  if (returns == checkpoint.tensors.end())
    fail(Errc::bad_format, "the agent's checkpoint has no \"{}\"", returns_name);
  record_returns(returns->second.values<double>());
  status_.episodes = metadata_count(checkpoint, agent_episodes_key, "an agent");
  status_.version = metadata_count(checkpoint, agent_version_key, "an agent");
  saved_step_ = logged_step_ = status_.steps = status_.resumed_from_step = checkpoint.step;
  co_await session().variables().async_restore(all_variables_, std::move(checkpoint.tensors));
}

Task<> Learner::publish_weights() {
  rl::Weights weights{.version = status_.version};
  weights.tensors = co_await session().variables().async_snapshot(model_variables_);
  co_await workers_.publisher().async_publish(std::move(weights));
}

Task<std::vector<Record>> Learner::next_rollouts() {
  std::vector<Record> batch;
  try {
    while (const std::int64_t missing = algorithm_->traits().batch - std::ssize(batch)) {
      std::vector<Record> records = co_await workers_.rollouts().async_pop_many(missing);
      std::vector<Rollout> arrived;
      arrived.reserve(records.size());
      for (Record& record : records) arrived.push_back(Rollout::unpack(std::move(record)));
      std::ranges::stable_sort(arrived, {}, &Rollout::worker);
      for (Rollout& rollout : arrived) {
        if (admit(rollout)) batch.push_back(std::move(rollout.prepared));
      }
    }
  } catch (const Error& error) {
    // A stop, on any rank, closes the queue normally. A worker's failure closes it with an error.
    if (!is_end_of_input(error)) throw;
    batch.clear();
  }
  co_return batch;
}

bool Learner::admit(const Rollout& rollout) {
  status_.steps += options_.environments * options_.rollout_steps;
  const std::chrono::duration<double> elapsed = clock_->now() - started_at_;
  if (elapsed.count() > 0) {
    status_.steps_per_second =
        static_cast<double>(status_.steps - status_.resumed_from_step) / elapsed.count();
  }
  record_returns(rollout.returns);
  const std::int64_t lag = status_.version - rollout.version;
  if (lag > max_lag_) {
    ++status_.dropped;
    return false;
  }
  status_.max_lag = std::max(status_.max_lag, lag);
  lag_sum_ += static_cast<double>(lag);
  ++lag_count_;
  return true;
}

void Learner::record_returns(std::span<const double> returns) {
  if (returns.empty()) return;
  status_.episodes += std::ssize(returns);
  returns_.insert(returns_.end(), returns.begin(), returns.end());
  while (returns_.size() > return_window) returns_.pop_front();
  status_.mean_return =
      std::accumulate(returns_.begin(), returns_.end(), 0.0) / static_cast<double>(returns_.size());
  status_.solved = options_.target_return && returns_.size() == return_window &&
                   status_.mean_return >= options_.target_return;
}

Task<> Learner::log() {
  if (!logs_ || std::exchange(logged_step_, status_.steps) == status_.steps) co_return;
  std::map<std::string, double> scalars = status_.losses;
  if (status_.mean_return) scalars["return/mean"] = *status_.mean_return;
  if (lag_count_ > 0)
    scalars["lag/mean"] =
        std::exchange(lag_sum_, 0) / static_cast<double>(std::exchange(lag_count_, 0));
  scalars["lag/max"] = static_cast<double>(status_.max_lag);
  scalars["lag/dropped"] = static_cast<double>(status_.dropped);
  scalars["speed/steps_per_second"] = status_.steps_per_second;
  scalars["restarts"] = static_cast<double>(worker_supervisor_.restarts());
  for (const auto& scalar : scalars)
    co_await logs_->async_scalar(scalar.first, scalar.second, status_.steps);
}

Task<> Learner::save() {
  if (!checkpointer_.can_save() || std::exchange(saved_step_, status_.steps) == status_.steps)
    co_return;
  co_await log();
  Checkpoint checkpoint{.step = status_.steps, .metadata = options_.metadata};
  checkpoint.tensors[returns_name] = tensor(returns_, {std::ssize(returns_)});
  checkpoint.metadata[agent_format_key] = std::to_string(agent_format);
  checkpoint.metadata[agent_version_key] = std::to_string(status_.version);
  checkpoint.metadata[agent_episodes_key] = std::to_string(status_.episodes);
  co_await checkpointer_.begin_save(std::move(checkpoint), *logs_, session().variables(),
                                    all_variables_);
}

Task<> Learner::call_hook(const rl::AgentHook& hook) {
  status_.restarts = worker_supervisor_.restarts();
  if (hook) co_await hook(status_);
}

}  // namespace troupe::detail
