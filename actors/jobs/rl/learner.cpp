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

}  // namespace

Learner::Learner(const Supervisor& home, Course course)
    : SupervisedJob(home, course.options.supervisor, course.options.logdir,
                    course.options.keep_checkpoints),
      course_(std::move(course)),
      players_(home, course_, *method_, logs_, ranks_),
      // A rollout waits for one from each other worker, for a full queue, and for an update.
      max_lag_(options_.max_lag.value_or(
          2 * (kernels::ceil_div(options_.workers, method_->traits().batch) + 2))) {}

void Learner::stop_collecting() noexcept {
  request_stop();
  players_.deliveries().close();
}

bool Learner::goes_on() const {
  return !status_.solved && status_.steps < options_.max_steps && !is_asked_to_stop();
}

Task<> Learner::lead() {
  if (ranks_) co_await agree(*ranks_, course_.terms());
  co_await restore();
  if (logs_ && is_chief()) {
    co_await logs_->async_mark_start(status_.steps + 1);
    co_await logs_->async_graph(course_.graph);
    co_await logs_->async_flush();  // A directory that cannot be written is better found now.
  }
  co_await call(options_.on_start);
  started_at_ = clock_->now();
  const std::int64_t resumed_episodes = status_.episodes;
  if (goes_on()) co_await players_.start(team_, workers_, shared_from_this(), status_.steps);
  if (is_chief()) co_await learn();
  if (ranks_) co_await share_result();
  status_.restarts = co_await flush_all_ranks();
  if (status_.episodes == resumed_episodes) co_await fail_if_crashing();
}

Task<> Learner::fail_if_crashing() {
  const Players::Crashes own = players_.crashes();
  Tensor all = scalar(own.count);
  if (ranks_) all = co_await ranks_->all_reduce(all, ReduceOp::sum);
  const auto count = all.item<std::int64_t>();
  if (count < 2) co_return;  // A task may have no episodes, and one crash shows no pattern.
  fail(Errc::failed, "no episode has finished, and the environments have crashed {} times{}", count,
       own.last ? ". The last: " + Error::blame({}, own.last).message() : ", on other ranks");
}

Task<> Learner::learn() {
  while (goes_on()) {
    co_await publish();
    const std::int64_t before = status_.steps;
    std::vector<Record> batch = co_await gather();
    if (batch.empty()) break;
    status_.losses = co_await method_->learn(std::move(batch), status_.version);
    ++status_.version;
    for (const auto& [tag, loss] : status_.losses) {
      if (std::isfinite(loss)) continue;
      fail(Errc::failed,
           "{} is {} at step {}. Scale the rewards or the observations down, or lower the rate",
           tag, loss, status_.steps);
    }
    const auto has_passed = [&](std::int64_t every) {
      return every > 0 && status_.steps / every > before / every;
    };
    if (has_passed(options_.log_every)) co_await log();
    co_await call(options_.after_update);
    if (has_passed(options_.checkpoint_every)) co_await save();
  }
  players_.deliveries().close();
  co_await save();
  co_await finish_saving();
}

Task<> Learner::share_result() {
  const Payload result = co_await ranks_->broadcast(payload_of(status_));
  take_progress(result, status_);
  // Their logs are about to be flushed. One that crashes as it stops undoes nothing.
  co_await workers_.async_stop(asio::as_tuple(DefaultToken()));
  co_await share_variables(*ranks_, session().variables(), saved_);
}

Task<> Learner::restore() {
  LatestCheckpoint latest = co_await load_latest();
  status_.skipped_checkpoints = std::move(latest.skipped);
  if (!latest.checkpoint) co_return;
  Checkpoint checkpoint = rl::migrate(std::move(*latest.checkpoint), course_.environment);
  const auto returns = checkpoint.tensors.find(returns_name);
  if (returns == checkpoint.tensors.end())
    fail(Errc::bad_format, "the agent's checkpoint has no \"{}\"", returns_name);
  note_returns(returns->second.values<double>());
  status_.episodes = metadata_count(checkpoint, "agent.episodes", "an agent");
  status_.version = metadata_count(checkpoint, "agent.version", "an agent");
  saved_step_ = logged_step_ = status_.steps = status_.resumed_from_step = checkpoint.step;
  co_await session().variables().async_restore(saved_, std::move(checkpoint.tensors));
}

Task<> Learner::publish() {
  rl::Weights weights{status_.version};
  weights.tensors = co_await session().variables().async_snapshot(published_);
  co_await players_.publisher().async_publish(std::move(weights));
}

Task<std::vector<Record>> Learner::gather() {
  std::vector<Record> batch;
  try {
    while (const std::int64_t missing = method_->traits().batch - std::ssize(batch)) {
      std::vector<Record> records = co_await players_.deliveries().async_pop_many(missing);
      std::vector<Delivery> arrived;
      arrived.reserve(records.size());
      for (Record& record : records) arrived.push_back(Delivery::unpack(std::move(record)));
      std::ranges::stable_sort(arrived, {}, &Delivery::worker);
      for (Delivery& delivery : arrived) {
        if (admit(delivery)) batch.push_back(std::move(delivery.prepared));
      }
    }
  } catch (const Error& error) {
    // A worker's failure names it. A stop, on any rank, closes the queue with none.
    if (!is_end_of_input(error)) throw;
    batch.clear();
  }
  co_return batch;
}

bool Learner::admit(const Delivery& delivery) {
  status_.steps += options_.environments * options_.rollout_steps;
  const std::chrono::duration<double> elapsed = clock_->now() - started_at_;
  if (elapsed.count() > 0) {
    status_.steps_per_second =
        static_cast<double>(status_.steps - status_.resumed_from_step) / elapsed.count();
  }
  note_returns(delivery.returns);
  const std::int64_t lag = status_.version - delivery.version;
  if (lag > max_lag_) {
    ++status_.dropped;
    return false;
  }
  status_.max_lag = std::max(status_.max_lag, lag);
  lag_sum_ += static_cast<double>(lag);
  ++lag_count_;
  return true;
}

void Learner::note_returns(std::span<const double> returns) {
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
  scalars["restarts"] = static_cast<double>(workers_.restarts());
  for (const auto& scalar : scalars)
    co_await logs_->async_scalar(scalar.first, scalar.second, status_.steps);
}

Task<> Learner::save() {
  if (!checkpoints_ || std::exchange(saved_step_, status_.steps) == status_.steps) co_return;
  co_await log();
  Checkpoint checkpoint{status_.steps, {}, options_.metadata};
  checkpoint.tensors[returns_name] = tensor(returns_, {std::ssize(returns_)});
  checkpoint.metadata[agent_format_key] = std::to_string(agent_format);
  checkpoint.metadata["agent.version"] = std::to_string(status_.version);
  checkpoint.metadata["agent.episodes"] = std::to_string(status_.episodes);
  co_await begin_saving(std::move(checkpoint), session().variables(), saved_);
}

Task<> Learner::call(const rl::AgentHook& hook) {
  status_.restarts = workers_.restarts();
  if (hook) co_await hook(status_);
}

}  // namespace troupe::detail
