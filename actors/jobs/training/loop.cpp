#include "actors/jobs/training/loop.hpp"

#include <cmath>

#include "actors/jobs/training/batches.hpp"
#include "actors/jobs/training/step_agreement.hpp"
#include "actors/services/queues/input_stage_state.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

/// `batch` without its first `count` rows. `count` may be negative, or more than there are.
Record drop_first_rows(Record batch, std::int64_t count) {
  if (count <= 0 || batch.empty()) return batch;
  const std::int64_t rows = count_rows(batch);
  return slice_rows(batch, std::min(count, rows), rows);
}

}  // namespace

TrainingLoop::TrainingLoop(const Supervisor& root, const Graph& graph, Objective objective,
                           const Pipeline& batches, TrainingOptions options)
    : SupervisedJob(root, options.supervisor, options.logdir, options.keep_checkpoints,
                    std::exchange(options.resume_from, std::nullopt)),
      config_(graph, std::move(objective), std::move(options), ranks_.has_value()),
      workers_(root, config_, logs_, ranks_),
      batches_(make_input_stage(run_supervisor_, "train", batches, ranks_)),
      validator_(run_supervisor_, config_, ranks_),
      checkpoints_(config_, checkpointer_, session().variables(), ranks_),
      logger_(config_, logs_, is_chief()) {}

// `end_pass` makes `next_batch` give nothing, as at the end of an epoch. The stop flag is set
// first, so that `train_epoch` does not count the epoch as finished.
void TrainingLoop::stop_reading() noexcept {
  request_stop();
  InputStageState::of(batches_).end_pass();
}

JobSettings TrainingLoop::job_settings() const {
  JobSettings all = config_.job_settings();
  all["the pipeline"] = InputStageState::of(batches_).describe();
  all["validation"] = validator_.describe();
  return all;
}

Task<> TrainingLoop::coordinate(Worker /*self*/) {
  if (ranks_) co_await agree(*ranks_, job_settings());
  co_await checkpoints_.restore(status_);
  co_await workers_.start(worker_supervisor_, shared_from_this(), status_.step + 1);
  co_await logger_.log_start(status_.step + 1);
  co_await call_hook(options_.on_start);
  while (status_.epoch < options_.epochs && !should_stop()) {
    const bool is_complete = co_await train_epoch();
    if (is_complete) co_await finish_epoch();
  }
  co_await workers_.wait_until_idle();
  if (!checkpoints_.is_saved(status_.step)) co_await save();
  co_await checkpointer_.finish_save();
  if (!is_validated_) co_await validate();
  status_.restarts = co_await flush_and_count_restarts();
}

// In a cluster, a request to stop counts only once all ranks have heard of it.
bool TrainingLoop::should_stop() const {
  return (ranks_ ? have_agreed_to_stop_ : is_stop_requested()) ||
         (options_.max_steps && status_.step >= *options_.max_steps);
}

Task<bool> TrainingLoop::train_epoch() {
  batches_.start(status_.epoch);
  // A run that resumes in the middle of an epoch reads the epoch from its start, and discards the
  // rows that it has already trained on. That works for any pipeline, even one that cannot seek.
  std::int64_t rows_to_skip = status_.row;
  while (!should_stop()) {
    Clock::Time start = clock_->now();
    std::optional<Record> batch;
    if (!is_stop_requested()) batch = co_await next_batch(batches_);
    const StepReport own{.has_batch = batch.has_value(),
                         .rows = batch ? count_rows(*batch) : 0,
                         .is_stop_requested = is_stop_requested(),
                         .worker_restarts = ranks_ ? worker_supervisor_.restarts() : 0};
    const NextStep next = co_await agree_on_next_step(ranks_, own);
    restarts_on_other_ranks_ = next.restarts_on_other_ranks;
    have_agreed_to_stop_ = next.must_stop;
    if (next.must_stop) break;
    if (!next.has_batch && status_.row == 0)
      fail(Errc::invalid_argument, "the pipeline gave no rows in epoch {}", status_.epoch);
    if (!next.has_batch) co_return true;

    // The previous step's checkpoint waits until another batch has shown that the epoch goes on.
    // The checkpoint of an epoch's last step must come after the epoch's summaries, or else a run
    // that resumed from it would finish the epoch again and log those summaries twice.
    if (checkpoints_.is_due(status_.step)) {
      time_training_ += clock_->now() - start;
      co_await save();
      start = clock_->now();
    }

    const std::int64_t skipped = std::min(rows_to_skip, next.rows);
    rows_to_skip -= skipped;
    if (skipped == next.rows) continue;
    // `skipped` counts rows of the whole batch, in which the rows of lower ranks come first.
    Record own_rows =
        drop_first_rows(std::move(batch).value_or(Record()), skipped - next.rows_on_lower_ranks);
    co_await take_step(std::move(own_rows), next.rows - skipped);
    time_training_ += clock_->now() - start;
    if (time_training_.count() > 0)
      status_.rows_per_second = static_cast<double>(rows_trained_) / time_training_.count();
    co_await call_hook(options_.after_step);
  }
  co_return false;
}

Task<> TrainingLoop::take_step(Record own_rows, std::int64_t all_rows) {
  co_await workers_.train(std::move(own_rows), all_rows, ++status_.step);
  is_validated_ = false;
  status_.row += all_rows;
  rows_trained_ += all_rows;
  status_.loss = workers_.loss();
  require_finite_loss();
  co_await logger_.log_step(status_);
}

void TrainingLoop::require_finite_loss() const {
  if (std::isfinite(workers_.loss())) return;
  fail(Errc::failed, "the loss is {} at step {}. Scale the inputs down, or lower the rate",
       workers_.loss(), status_.step);
}

Task<> TrainingLoop::finish_epoch() {
  ++status_.epoch;
  status_.row = 0;
  co_await workers_.wait_until_idle();
  co_await validate();
  co_await logger_.log_epoch(status_, session().variables());
  co_await save();
  co_await call_hook(options_.after_epoch);
}

Task<> TrainingLoop::validate() {
  is_validated_ = true;
  status_.metrics = co_await validator_.run(session());
}

Task<> TrainingLoop::save() {
  if (!logs_) co_return;
  co_await workers_.wait_until_idle();
  require_finite_loss();
  if (ranks_) co_await flush_and_count_restarts();  // No rank's logs may be behind the checkpoint.
  co_await checkpoints_.begin_save(status_, *logs_);
}

Task<> TrainingLoop::call_hook(const TrainingHook& hook) {
  status_.restarts = worker_supervisor_.restarts() + restarts_on_other_ranks_;
  if (hook) co_await hook(status_);
}

}  // namespace troupe::detail
