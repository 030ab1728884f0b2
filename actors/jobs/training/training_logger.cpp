#include "actors/jobs/training/training_logger.hpp"

namespace troupe::detail {

TrainingLogger::TrainingLogger(const TrainingConfig& config, std::optional<SummaryWriter> logs,
                               bool is_chief)
    : config_(config),
      logs_(std::move(logs)),
      is_chief_(is_chief),
      weights_(config.graph.trainable_variables()) {}

Task<> TrainingLogger::log_start(std::int64_t first_step) const {
  if (!logs_) co_return;
  if (is_chief_) {
    co_await logs_->async_mark_start(first_step);
    co_await logs_->async_graph(config_.graph);
  }
  // A directory that cannot be written then fails the run before it has done any work.
  co_await logs_->async_flush();
}

Task<> TrainingLogger::log_step(const TrainingStatus& status) {
  loss_sum_ += status.loss;
  ++loss_count_;
  if (status.step % config_.options.log_every != 0) co_return;
  const double mean = std::exchange(loss_sum_, 0) / std::exchange(loss_count_, 0);
  if (is_writing()) co_await logs_->async_scalar("loss/train", mean, status.step);
}

Task<> TrainingLogger::log_epoch(const TrainingStatus& status, VariableStore store) const {
  if (!is_writing()) co_return;
  for (const auto& metric : status.metrics)
    co_await logs_->async_scalar(metric.first, metric.second, status.step);
  co_await logs_->async_scalar("speed/rows_per_second", status.rows_per_second, status.step);
  const NamedTensors weights = co_await store.async_snapshot(weights_);
  for (const auto& weight : weights)
    co_await logs_->async_histogram(weight.first, weight.second, status.step);
}

}  // namespace troupe::detail
