#include "actors/jobs/training/loop.hpp"

#include <cmath>
#include <numeric>

#include "actors/services/queues/input_stage_state.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

TrainingOptions checked(TrainingOptions options, const Objective& objective, bool has_other_ranks) {
  if (options.async && has_other_ranks)
    fail(Errc::invalid_argument, "asynchronous workers share one store, and so need a single rank");
  if (options.workers < 1 || options.log_every < 1 ||
      std::min({options.epochs, options.max_steps.value_or(0), options.checkpoint_every}) < 0) {
    fail(Errc::invalid_argument,
         "training needs workers and log_every of at least 1, and no negative count");
  }
  if (!objective.loss || objective.loss.shape().size() != 1)
    fail(Errc::invalid_argument, "training needs a loss that is one number");
  for (const auto& [key, value] : options.metadata) {
    if (key == "epoch" || key == "row" || key.starts_with("training."))
      fail(Errc::invalid_argument, "the metadata key \"{}\" is reserved", key);
  }
  return options;
}

/// The stage's next batch, or nothing at its end.
Task<std::optional<Record>> next_batch(const InputStage& stage) {
  try {
    Record batch = co_await stage.async_pop();
    co_return batch;
  } catch (const Error& error) {
    if (!is_end_of_input(error)) throw;
  }
  co_return std::nullopt;
}

}  // namespace

TrainingLoop::TrainingLoop(const Supervisor& home, const Graph& graph, Objective objective,
                           const Pipeline& batches, TrainingOptions options)
    : SupervisedJob(home, options.supervisor, options.logdir, options.keep_checkpoints),
      graph_(graph),
      objective_(std::move(objective)),
      options_(checked(std::move(options), objective_, ranks_.has_value())),
      crew_(home, graph, objective_, options_, logs_, ranks_),
      variables_(graph.variables()),
      weights_(graph.trainable_variables()),
      batches_(team_, "train", batches) {
  if (options_.validation) validation_.emplace(team_, "validate", *options_.validation);
  if (!ranks_) return;
  InputStageState::of(batches_).share(ranks_->rank(), ranks_->size());
  if (validation_) InputStageState::of(*validation_).share(ranks_->rank(), ranks_->size());
}

// The flag comes first, so that `tally` does not take this for the end of the epoch.
void TrainingLoop::stop_reading() noexcept {
  request_stop();
  InputStageState::of(batches_).end_pass();
}

JobSettings TrainingLoop::terms() const {
  std::vector<Value> computed = objective_.inputs;
  computed.push_back(objective_.loss);
  computed.insert(computed.end(), objective_.updates.begin(), objective_.updates.end());
  for (const auto& metric : objective_.metrics) computed.push_back(metric.second);
  JobSettings all = settings_of(graph_, computed);
  all.insert({{"checkpoint_every", std::to_string(options_.checkpoint_every)},
              {"device", options_.device.is_cpu() ? "cpu" : "cuda"},  // They round differently.
              {"epochs", std::to_string(options_.epochs)},
              {"log_every", std::to_string(options_.log_every)},
              {"logdir", options_.logdir},
              {"max_gradient_norm", text_of(options_.max_gradient_norm)},
              {"max_steps", text_of(options_.max_steps)},
              {"the optimizer", text_of(options_.optimizer)},
              {"the pipeline", InputStageState::of(batches_).describe()},
              {"validation", validation_ ? InputStageState::of(*validation_).describe() : "none"},
              {"workers", std::to_string(options_.workers)}});
  add_metadata(all, options_.metadata);
  return all;
}

Task<> TrainingLoop::lead() {
  if (ranks_) co_await agree(*ranks_, terms());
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
  status_.restarts = co_await flush_all_ranks();
}

Task<> TrainingLoop::restore() {
  LatestCheckpoint latest = co_await load_latest();
  status_.skipped_checkpoints = std::move(latest.skipped);
  if (!latest.checkpoint && ranks_)
    co_await share_variables(*ranks_, session().variables(), variables_);
  if (!latest.checkpoint) co_return;
  status_.step = status_.resumed_from_step = latest.checkpoint->step;
  status_.epoch = metadata_count(*latest.checkpoint, "epoch", "a training loop");
  status_.row = metadata_count(*latest.checkpoint, "row", "a training loop");
  co_await session().variables().async_restore(variables_, std::move(latest.checkpoint->tensors));
  is_saved_ = true;
}

Task<> TrainingLoop::log_start() {
  co_await crew_.start(workers_, shared_from_this(), status_.step + 1);
  if (!logs_) co_return;
  if (is_chief()) {
    co_await logs_->async_mark_start(status_.step + 1);
    co_await logs_->async_graph(graph_);
  }
  co_await logs_->async_flush();  // A directory that cannot be written is better found now.
}

bool TrainingLoop::should_stop() const {
  return (ranks_ ? is_stopping_ : is_asked_to_stop()) ||
         (options_.max_steps && status_.step >= *options_.max_steps);
}

bool TrainingLoop::is_checkpoint_due() const {
  return !is_saved_ && status_.step > 0 && options_.checkpoint_every > 0 &&
         status_.step % options_.checkpoint_every == 0;
}

Task<bool> TrainingLoop::train_epoch() {
  batches_.start(status_.epoch);
  // Any pipeline can be resumed by going through it again, and it takes less than an epoch.
  for (std::int64_t to_skip = status_.row; !should_stop();) {
    Clock::Time start = clock_->now();
    std::optional<Record> batch;
    if (!is_asked_to_stop()) batch = co_await next_batch(batches_);
    const Tally all = co_await tally(batch);
    is_stopping_ = all.is_stop;
    if (all.is_stop) break;
    if (!all.has_batch && status_.row == 0)
      fail(Errc::invalid_argument, "the pipeline gave no rows in epoch {}", status_.epoch);
    if (!all.has_batch) co_return true;
    // Only now is it known that the step before did not end the epoch. A checkpoint from ahead of
    // the epoch's summaries would have a resumed run log them again, at a step that it keeps.
    if (is_checkpoint_due()) {
      time_training_ += clock_->now() - start;
      co_await save();
      start = clock_->now();
    }
    const std::int64_t skipped = std::min(to_skip, all.rows);
    to_skip -= skipped;
    if (skipped == all.rows) continue;

    Record own = std::move(batch).value_or(Record());
    if (skipped > all.rows_before && !own.empty()) {
      const std::int64_t rows = count_rows(own);
      own = slice_rows(own, std::min(skipped - all.rows_before, rows), rows);
    }
    co_await take_step(std::move(own), all.rows - skipped);
    time_training_ += clock_->now() - start;
    if (time_training_.count() > 0)
      status_.rows_per_second = static_cast<double>(rows_trained_) / time_training_.count();
    co_await call(options_.after_step);
  }
  co_return false;
}

Task<TrainingLoop::Tally> TrainingLoop::tally(const std::optional<Record>& batch) {
  const Tally own{batch ? count_rows(*batch) : 0, 0, batch.has_value(), is_asked_to_stop()};
  if (!ranks_) co_return own;
  enum Entry : std::uint8_t { batches, stops, restarts, rows_of_first_rank };
  const std::int64_t own_restarts = workers_.restarts();
  std::vector<std::int64_t> entries{own.has_batch ? 1 : 0, own.is_stop ? 1 : 0, own_restarts};
  entries.resize(rows_of_first_rank + ranks_->size());
  entries[rows_of_first_rank + ranks_->rank()] = own.rows;
  const Tensor vote = tensor(entries, {std::ssize(entries)});
  const Tensor result = co_await ranks_->all_reduce(vote, ReduceOp::sum);
  const std::span<const std::int64_t> sums = result.values<std::int64_t>();
  const auto rows = sums.begin() + rows_of_first_rank;
  restarts_elsewhere_ = sums[restarts] - own_restarts;
  co_return Tally{std::reduce(rows, sums.end()), std::reduce(rows, rows + ranks_->rank()),
                  sums[batches] > 0, sums[stops] > 0};
}

Task<> TrainingLoop::take_step(Record batch, std::int64_t rows) {
  co_await crew_.train(std::move(batch), rows, ++status_.step);
  is_saved_ = is_validated_ = false;
  status_.row += rows;
  rows_trained_ += rows;
  status_.loss = crew_.loss();
  require_finite_loss();
  loss_sum_ += status_.loss;
  ++loss_count_;
  if (status_.step % options_.log_every != 0) co_return;
  const double mean = std::exchange(loss_sum_, 0) / std::exchange(loss_count_, 0);
  if (logs_ && is_chief()) co_await logs_->async_scalar("loss/train", mean, status_.step);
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
  if (logs_ && is_chief()) {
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
  std::vector<double> totals(fetches.size() + 1);  // The last counts the rows.
  validation_->start(0);
  const std::int64_t ranks = ranks_ ? ranks_->size() : 1;
  for (std::int64_t draw = ranks_ ? -1 - ranks_->rank() : -1;
       const std::optional<Record> batch = co_await next_batch(*validation_); draw -= ranks) {
    const auto count = static_cast<double>(count_rows(*batch));
    if (count == 0) continue;
    Feeds feeds = feeds_for(objective_, *batch, draw);
    const Record means = co_await session().async_run(std::move(feeds), fetches);
    for (std::size_t i = 0; i < means.size(); ++i) totals[i] += as_number(means[i]) * count;
    totals.back() += count;
  }
  if (ranks_) {
    const Tensor own = tensor(totals, {std::ssize(totals)});
    const Tensor all = co_await ranks_->all_reduce(own, ReduceOp::sum);
    std::ranges::copy(all.values<double>(), totals.begin());
  }
  const double rows = totals.back();
  if (rows == 0) fail(Errc::invalid_argument, "the validation pipeline gave no rows");
  auto total = totals.begin();
  for (const auto& metric : objective_.metrics) status_.metrics[metric.first] = *total++ / rows;
}

Task<> TrainingLoop::save() {
  if (!logs_) co_return;
  co_await crew_.settle();
  require_finite_loss();
  if (ranks_) co_await flush_all_ranks();  // So that no rank's logs are behind the checkpoint.
  is_saved_ = true;
  if (!is_chief()) co_return;
  Checkpoint checkpoint{status_.step, {}, options_.metadata};
  checkpoint.metadata["epoch"] = std::to_string(status_.epoch);
  checkpoint.metadata["row"] = std::to_string(status_.row);
  co_await begin_saving(std::move(checkpoint), session().variables(), variables_);
}

Task<> TrainingLoop::call(const TrainingHook& hook) {
  status_.restarts = workers_.restarts() + restarts_elsewhere_;
  if (hook) co_await hook(status_);
}

}  // namespace troupe::detail
