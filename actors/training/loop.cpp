#include "actors/training/loop.hpp"

#include <cmath>

#include "actors/queues/records.hpp"
#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

TrainingOptions checked(TrainingOptions options, const Objective& objective) {
  if (options.workers < 1 || options.log_every < 1 ||
      std::min({options.epochs, options.max_steps.value_or(0), options.checkpoint_every}) < 0) {
    fail(Errc::invalid_argument,
         "training needs workers and log_every of at least 1, and no negative count");
  }
  if (!objective.loss || objective.loss.shape().size() != 1)
    fail(Errc::invalid_argument, "training needs a loss that is one number");
  if (options.metadata.contains("epoch") || options.metadata.contains("row")) {
    fail(Errc::invalid_argument, R"(the metadata keys "epoch" and "row" are reserved)");
  }
  return options;
}

/// The stage's next batch that has rows, or nothing at its end.
Task<std::optional<Record>> next_batch(const InputStage& stage) {
  try {
    while (true) {
      Record batch = co_await stage.async_pop();
      if (count_rows(batch) > 0) co_return batch;
    }
  } catch (const Error& error) {
    if (error.code() != Errc::closed || !error.subject().empty()) throw;
  }
  co_return std::nullopt;
}

}  // namespace

TrainingLoop::TrainingLoop(const Supervisor& home, const Graph& graph, Objective objective,
                           const Pipeline& batches, TrainingOptions options)
    : SupervisedJob(home, options.supervisor, options.logdir, options.keep_checkpoints),
      graph_(graph),
      objective_(std::move(objective)),
      options_(checked(std::move(options), objective_)),
      crew_(home, graph, objective_, options_, logs_),
      variables_(graph.variables()),
      weights_(graph.trainable_variables()),
      batches_(team_, "train", batches) {
  if (options_.validation) validation_.emplace(team_, "validate", *options_.validation);
}

Task<> TrainingLoop::lead() {
  co_await restore();
  co_await log_start();
  co_await call(options_.on_start);
  while (status_.epoch < options_.epochs && !should_stop()) {
    const bool is_whole = co_await train_epoch();
    if (is_whole) co_await finish_epoch();
  }
  co_await crew_.settle();
  if (!is_saved_) co_await save();
  co_await finish_saving();
  if (!is_validated_) co_await validate();
  if (logs_) co_await logs_->async_flush();
  status_.restarts = workers_.restarts();
}

Task<> TrainingLoop::restore() {
  if (!checkpoints_) co_return;
  LatestCheckpoint latest = co_await checkpoints_->async_load_latest();
  status_.skipped_checkpoints = std::move(latest.skipped);
  if (!latest.checkpoint) co_return;
  status_.step = status_.resumed_from_step = latest.checkpoint->step;
  status_.epoch = count_in(*latest.checkpoint, "epoch", "a training loop");
  status_.row = count_in(*latest.checkpoint, "row", "a training loop");
  co_await session().variables().async_restore(variables_, std::move(latest.checkpoint->tensors));
  is_saved_ = true;
}

Task<> TrainingLoop::log_start() {
  co_await crew_.start(workers_, shared_from_this(), status_.step + 1);
  if (!logs_) co_return;
  co_await logs_->async_mark_start(status_.step + 1);
  co_await logs_->async_graph(graph_);
  co_await logs_->async_flush();  // A directory that cannot be written is better found now.
}

bool TrainingLoop::should_stop() const {
  return is_asked_to_stop() || (options_.max_steps && status_.step >= *options_.max_steps);
}

Task<bool> TrainingLoop::train_epoch() {
  batches_.start(status_.epoch);
  // Any pipeline can be resumed by going through it again, and it takes less than an epoch.
  for (std::int64_t to_skip = status_.row; !should_stop();) {
    const Clock::Time start = clock_->now();
    std::optional<Record> batch = co_await next_batch(batches_);
    if (!batch && status_.row == 0)
      fail(Errc::invalid_argument, "the pipeline gave no rows in epoch {}", status_.epoch);
    if (!batch) co_return true;
    const std::int64_t rows = count_rows(*batch);
    const std::int64_t skipped = std::min(to_skip, rows);
    to_skip -= skipped;
    if (skipped == rows) continue;

    if (skipped > 0) batch = slice_rows(*batch, skipped, rows);
    co_await take_step(std::move(*batch));
    time_training_ += clock_->now() - start;
    if (time_training_.count() > 0)
      status_.rows_per_second = static_cast<double>(rows_trained_) / time_training_.count();
    co_await call(options_.after_step);
    if (options_.checkpoint_every > 0 && status_.step % options_.checkpoint_every == 0)
      co_await save();
  }
  co_return false;
}

Task<> TrainingLoop::take_step(Record batch) {
  const std::int64_t rows = count_rows(batch);
  co_await crew_.train(std::move(batch), ++status_.step);
  is_saved_ = is_validated_ = false;
  status_.row += rows;
  rows_trained_ += rows;
  status_.loss = crew_.loss();
  require_finite_loss();
  loss_sum_ += status_.loss;
  ++loss_count_;
  if (status_.step % options_.log_every != 0) co_return;
  const double mean = std::exchange(loss_sum_, 0) / std::exchange(loss_count_, 0);
  if (logs_) co_await logs_->async_scalar("loss/train", mean, status_.step);
}

void TrainingLoop::require_finite_loss() const {
  if (std::isfinite(crew_.loss())) return;
  fail(Errc::failed, "the loss is {} at step {}. Scale the inputs down, or lower the rate",
       crew_.loss(), status_.step);
}

Task<> TrainingLoop::finish_epoch() {
  ++status_.epoch;
  status_.row = 0;
  co_await crew_.settle();
  co_await validate();
  if (logs_) {
    for (const auto& metric : status_.metrics)
      co_await logs_->async_scalar(metric.first, metric.second, status_.step);
    co_await logs_->async_scalar("speed/rows_per_second", status_.rows_per_second, status_.step);
    const NamedTensors weights = co_await session().variables().async_snapshot(weights_);
    for (const auto& weight : weights)
      co_await logs_->async_histogram(weight.first, weight.second, status_.step);
  }
  co_await save();
  co_await call(options_.after_epoch);
}

Task<> TrainingLoop::validate() {
  is_validated_ = true;
  if (!validation_ || objective_.metrics.empty()) co_return;
  std::vector<Value> fetches;
  fetches.reserve(objective_.metrics.size());
  for (const auto& metric : objective_.metrics) fetches.push_back(metric.second);
  std::vector<double> totals(fetches.size());
  double rows = 0;
  validation_->start(0);
  for (std::int64_t draw = -1;
       const std::optional<Record> batch = co_await next_batch(*validation_); --draw) {
    Feeds feeds = feeds_for(objective_, *batch, draw);
    const Record means = co_await session().async_run(std::move(feeds), fetches);
    const auto count = static_cast<double>(count_rows(*batch));
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += as_number(means[i]) * count;
    rows += count;
  }
  if (rows == 0) fail(Errc::invalid_argument, "the validation pipeline gave no rows");
  auto total = totals.begin();
  for (const auto& metric : objective_.metrics) status_.metrics[metric.first] = *total++ / rows;
}

Task<> TrainingLoop::save() {
  if (!checkpoints_) co_return;
  co_await crew_.settle();
  require_finite_loss();
  Checkpoint checkpoint{status_.step, {}, options_.metadata};
  checkpoint.metadata["epoch"] = std::to_string(status_.epoch);
  checkpoint.metadata["row"] = std::to_string(status_.row);
  co_await begin_saving(std::move(checkpoint), session().variables(), variables_);
  is_saved_ = true;
}

Task<> TrainingLoop::call(const TrainingHook& hook) {
  status_.restarts = workers_.restarts();
  if (hook) co_await hook(status_);
}

}  // namespace troupe::detail
