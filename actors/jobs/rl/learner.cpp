#include "actors/jobs/rl/learner.hpp"

#include <boost/asio/as_tuple.hpp>
#include <charconv>
#include <cmath>
#include <numeric>

#include <troupe/log_directory.hpp>

#include "actors/jobs/rl/agent_format.hpp"
#include "actors/jobs/rl/evaluation.hpp"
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
std::int64_t default_max_lag(int workers, const rl::BaseAlgorithm::Traits& traits) {
  if (traits.is_off_policy) return std::numeric_limits<std::int64_t>::max();
  return 2 * (kernels::ceil_div(workers, traits.batch) + 2);
}

void add_to_window(std::deque<double>& window, double number) {
  window.push_back(number);
  if (window.size() > return_window) window.pop_front();
}

/// A number if `text` is one, so that TensorBoard can sort and plot by it.
Hyperparameters::mapped_type as_hyperparameter(const std::string& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && std::isfinite(number))
    return number;
  return text;
}

double mean_of(const std::deque<double>& window) {
  return std::accumulate(window.begin(), window.end(), 0.0) / static_cast<double>(window.size());
}

}  // namespace

Learner::Learner(const Supervisor& root, AgentConfig config)
    : SupervisedJob(root, config.options.supervisor, config.options.logdir,
                    config.options.keep_checkpoints,
                    std::exchange(config.options.resume_from, std::nullopt)),
      config_(std::move(config)),
      workers_(root, config_, *algorithm_, logs_, ranks_),
      max_lag_(options_.max_lag.value_or(default_max_lag(options_.workers, algorithm_->traits()))) {
}

void Learner::stop_collecting() noexcept {
  request_stop();
  config_.stop_source.request_stop();
  workers_.rollouts().close();
}

bool Learner::should_stop() const {
  return status_.solved || status_.steps >= options_.max_steps || is_stop_requested();
}

Task<> Learner::coordinate(Worker self) {
  if (ranks_) co_await agree(*ranks_, config_.job_settings(algorithm_->traits()));
  co_await restore();
  const std::shared_ptr<void> on_exit(nullptr, [this](void*) { has_result_ = !has_diverged_; });
  if (logs_ && is_chief()) {
    if (options_.eval_every > 0) status_.best_eval_return = co_await best_.read(self);
    if (!saved_step_) status_.best_eval_return.reset();  // It is of a job that was given up.
    co_await start_logs();
  }
  co_await call_hook(options_.on_start);
  started_at_ = clock_->now();
  const std::int64_t resumed_episodes = status_.episodes;
  if (!should_stop())
    co_await workers_.start(run_supervisor_, worker_supervisor_, shared_from_this(), status_.steps);
  if (is_chief()) co_await learn(self);
  if (ranks_) co_await share_result();
  status_.restarts = co_await flush_and_count_restarts();
  if (status_.episodes == resumed_episodes) co_await fail_if_crashing();
}

Task<> Learner::start_logs() {
  co_await logs_->async_mark_start(status_.steps + 1);
  co_await logs_->async_graph(config_.graph);
  Hyperparameters settings;
  for (const auto& [name, text] :
       options_.hyperparameters.value_or(config_.hyperparameters(algorithm_->traits())))
    settings[name] = as_hyperparameter(text);
  co_await logs_->async_hyperparameters(std::move(settings));
  // A directory that cannot be written then fails the run before it has done any work.
  co_await logs_->async_flush();
}

Task<> Learner::fail_if_crashing() {
  const RolloutWorkers::Crashes own = workers_.crashes();
  Tensor all = scalar(own.count);
  if (ranks_) all = co_await ranks_->all_reduce(all, ReduceOp::sum);
  const auto count = all.item<std::int64_t>();
  // A task may simply have very long episodes, so a single crash is not taken as the cause.
  if (count < 2) co_return;
  const std::string what =
      fmt::format("no episode has finished, and the environments have crashed {} times", count);
  if (own.last) throw Error::blame(what + ". The last", own.last);
  fail(Errc::failed, "{}, on other ranks", what);
}

Task<> Learner::learn(Worker self) {
  while (!should_stop()) {
    co_await workers_.publish(status_.version, status_.steps);
    const std::int64_t before = config_.rate->steps = status_.steps;
    std::vector<Rollout> rollouts = co_await next_rollouts();
    if (rollouts.empty()) break;
    co_await update(std::move(rollouts));
    const auto is_due = [&](std::int64_t every) {
      return passes_multiple(before, status_.steps, every);
    };
    if (is_due(options_.eval_every)) co_await evaluate(self);
    if (is_due(options_.log_every)) co_await log();
    co_await call_hook(options_.after_update);
    if (is_due(options_.checkpoint_every)) co_await save();
  }
  workers_.rollouts().close();
  if (options_.eval_every > 0) co_await evaluate(self);
  co_await save();
  co_await checkpointer_.finish_save();
}

Task<> Learner::update(std::vector<Rollout> rollouts) {
  if (options_.normalize_rewards) co_await discounted_returns_.add(rollouts);
  std::vector<rl::Trajectory> trajectories;
  trajectories.reserve(rollouts.size());
  for (Rollout& rollout : rollouts) trajectories.push_back(std::move(rollout.trajectory));
  const rl::RolloutBatch batch(std::move(trajectories));
  status_.losses = co_await algorithm_->learn(batch, status_);
  ++status_.version;
  for (const auto& [tag, loss] : status_.losses) {
    if (std::isfinite(loss)) continue;
    has_diverged_ = true;
    fail(Errc::failed,
         "{} is {} at step {}. Scale the rewards or the observations down, or lower the rate", tag,
         loss, status_.steps);
  }
  const rl::Model& model = config_.model;
  if (model.updates.empty()) co_return;
  for (Index begin = 0; begin < batch.steps(); begin += batch.chunk_rows()) {
    const Index end = std::min(begin + batch.chunk_rows(), batch.steps());
    const Feeds feeds{{model.observations, batch.observations(begin, end)}};
    co_await config_.session.async_run(feeds, model.updates);
  }
}

Task<> Learner::evaluate(Worker self) {
  if (is_stop_requested() || std::exchange(evaluated_step_, status_.steps) == status_.steps)
    co_return;
  // Each evaluation has the same seed, so that their results differ only by the weights.
  const rl::EvaluationOptions plan{.episodes = options_.eval_episodes,
                                   .seed = options_.seed,
                                   .longest_episode = options_.eval_episode_steps,
                                   .truncates = true,
                                   .step_deadline = options_.step_deadline,
                                   .max_restarts = options_.max_failed_rollouts};
  rl::Evaluation result;
  std::exception_ptr failure;
  try {
    result = co_await evaluate_until(config_.stop, run_supervisor_, config_.workers_session,
                                     config_.model, config_.environment, plan);
  } catch (const Error&) {
    if (self.stop_requested()) throw;
    if (is_stop_requested()) co_return;
    failure = std::current_exception();
  }
  if (failure) {  // The weights are sound, so what has been learnt is kept.
    co_await save();
    co_await checkpointer_.finish_save();
    std::rethrow_exception(failure);
  }
  const double mean = result.mean_return();
  const bool is_best = mean >= status_.best_eval_return.value_or(mean);
  status_.eval_return = mean;
  if (is_best) status_.best_eval_return = mean;
  if (!logs_) co_return;
  co_await logs_->async_scalar("eval/return", mean, status_.steps);
  co_await logs_->async_scalar(
      "eval/length", static_cast<double>(result.steps) / static_cast<double>(plan.episodes),
      status_.steps);
  if (!is_best) co_return;
  Checkpoint checkpoint = progress();
  NamedTensors variables = co_await config_.session.variables().async_snapshot(all_variables_);
  checkpoint.tensors.merge(variables);
  co_await best_.write(self, std::move(checkpoint), mean);
}

Task<> Learner::share_result() {
  const Payload result = co_await ranks_->broadcast(payload_of(status_));
  update_status(result, status_);
  // The workers must have stopped before their logs are flushed. The learning is done, so an error
  // from a worker that crashes while it stops is ignored.
  co_await worker_supervisor_.async_stop(asio::as_tuple(DefaultToken()));
  co_await share_variables(*ranks_, config_.session.variables(), all_variables_);
}

Task<> Learner::restore() {
  LatestCheckpoint latest = co_await checkpointer_.load_latest(algorithm_prefix);
  status_.skipped_checkpoints = std::move(latest.skipped);
  if (!latest.checkpoint) co_return;
  Checkpoint checkpoint = rl::migrate(std::move(*latest.checkpoint), config_.environment);
  const auto returns = checkpoint.tensors.find(returns_name);
  if (returns == checkpoint.tensors.end())
    fail(Errc::bad_format, "the agent's checkpoint has no \"{}\"", returns_name);
  for (const double total : returns->second.values<double>()) add_to_window(returns_, total);
  record({});
  status_.episodes = metadata_count(checkpoint, agent_episodes_key, "an agent");
  status_.version = metadata_count(checkpoint, agent_version_key, "an agent");
  status_.steps = status_.resumed_from_step = checkpoint.step;
  saved_step_ = logged_step_ = evaluated_step_ = checkpoint.step;
  algorithm_->restore(extract_prefixed(checkpoint.tensors, algorithm_prefix));
  co_await config_.session.variables().async_restore(all_variables_, std::move(checkpoint.tensors));
}

Task<std::vector<Rollout>> Learner::next_rollouts() {
  std::vector<Rollout> batch;
  try {
    while (const std::int64_t missing = algorithm_->traits().batch - std::ssize(batch)) {
      std::vector<Record> records = co_await workers_.rollouts().async_pop_many(missing);
      std::vector<Rollout> arrived;
      arrived.reserve(records.size());
      for (Record& record : records) arrived.push_back(Rollout::unpack(std::move(record)));
      std::ranges::stable_sort(arrived, {}, &Rollout::worker);
      for (Rollout& rollout : arrived) {
        if (admit(rollout)) batch.push_back(std::move(rollout));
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
  if (!rollout.trajectory.episodes.empty()) record(rollout.trajectory.episodes);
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

void Learner::record(std::span<const rl::Episode> episodes) {
  status_.episodes += std::ssize(episodes);
  for (const rl::Episode& episode : episodes) {
    add_to_window(returns_, episode.total_reward);
    add_to_window(lengths_, static_cast<double>(episode.length));
  }
  if (returns_.empty()) return;
  status_.mean_return = mean_of(returns_);
  status_.solved = options_.target_return && returns_.size() == return_window &&
                   status_.mean_return >= options_.target_return;
}

Task<> Learner::log() {
  if (!logs_ || std::exchange(logged_step_, status_.steps) == status_.steps) co_return;
  std::map<std::string, double> scalars = status_.losses;
  if (status_.mean_return) scalars["return/mean"] = *status_.mean_return;
  if (!lengths_.empty()) scalars["length/mean"] = mean_of(lengths_);
  if (!status_.losses.empty()) scalars["learning_rate"] = config_.rate->last_used;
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

Checkpoint Learner::progress() const {
  Checkpoint checkpoint{.step = status_.steps, .metadata = options_.metadata};
  checkpoint.tensors[returns_name] = tensor(returns_, {std::ssize(returns_)});
  checkpoint.metadata[agent_format_key] = std::to_string(agent_format);
  checkpoint.metadata[agent_version_key] = std::to_string(status_.version);
  checkpoint.metadata[agent_episodes_key] = std::to_string(status_.episodes);
  return checkpoint;
}

Checkpoint Learner::progress_and_algorithm() const {
  Checkpoint checkpoint = progress();
  for (auto& [name, value] : algorithm_->save())
    checkpoint.tensors[algorithm_prefix + name] = std::move(value);
  return checkpoint;
}

NamedTensors Learner::final_variables() const {
  if (!has_result_) {
    fail(Errc::invalid_argument,
         "the agent has no result: its run has not ended, failed to resume, or diverged");
  }
  return config_.session.variables().snapshot(all_variables_);
}

Checkpoint Learner::checkpoint() const {
  NamedTensors variables = final_variables();
  Checkpoint checkpoint = progress_and_algorithm();
  checkpoint.tensors.merge(variables);
  return checkpoint;
}

void Learner::export_policies() const {
  if (!checkpointer_.can_save()) return;
  const Signature signature = rl::policy_signature(config_.model, config_.environment);
  export_model(options_.logdir / "model.onnx", signature, final_variables());
  if (status_.best_eval_return)
    export_model(options_.logdir / "best.onnx", signature,
                 troupe::read_checkpoint(best_.path()).tensors);
}

Task<> Learner::save() {
  if (!checkpointer_.can_save() || std::exchange(saved_step_, status_.steps) == status_.steps)
    co_return;
  co_await log();
  Checkpoint checkpoint = progress_and_algorithm();
  co_await checkpointer_.begin_save(std::move(checkpoint), *logs_, config_.session.variables(),
                                    all_variables_);
}

Task<> Learner::call_hook(const rl::AgentHook& hook) {
  status_.restarts = worker_supervisor_.restarts();
  if (hook) co_await hook(status_);
}

}  // namespace troupe::detail
