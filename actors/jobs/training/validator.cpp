#include "actors/jobs/training/validator.hpp"

#include "actors/jobs/training/batches.hpp"
#include "actors/services/queues/input_stage_state.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

Validator::Validator(const Parent& parent, const TrainingConfig& config,
                     std::optional<Channel> ranks)
    : objective_(config.objective), ranks_(std::move(ranks)) {
  if (config.options.validation)
    batches_ = make_input_stage(parent, "validate", *config.options.validation, ranks_);
}

std::string Validator::describe() const {
  return batches_ ? InputStageState::of(*batches_).describe() : "none";
}

Task<std::map<std::string, double>> Validator::run(const Session& session) {
  std::map<std::string, double> metrics;
  if (!batches_ || objective_.metrics.empty()) co_return metrics;
  std::vector<Value> fetches;
  fetches.reserve(objective_.metrics.size());
  for (const auto& metric : objective_.metrics) fetches.push_back(metric.second);

  // Each metric's sum over the rows, and then the number of rows, so one all-reduce adds up both.
  std::vector<double> sums(fetches.size() + 1);
  double& all_rows = sums.back();
  // Training draws with positive numbers. These are negative, and differ for each rank and batch.
  std::int64_t draw = ranks_ ? -1 - ranks_->rank() : -1;
  const std::int64_t draw_stride = ranks_ ? ranks_->size() : 1;
  batches_->start(0);
  for (; const std::optional<Record> batch = co_await next_batch(*batches_); draw -= draw_stride) {
    const auto rows = static_cast<double>(count_rows(*batch));
    if (rows == 0) continue;
    Feeds feeds = feeds_for(objective_, *batch, draw);
    const Record means = co_await session.async_run(std::move(feeds), fetches);
    for (std::size_t i = 0; i < means.size(); ++i) sums[i] += as_number(means[i]) * rows;
    all_rows += rows;
  }
  if (ranks_) {
    const Tensor own = tensor(sums, {std::ssize(sums)});
    const Tensor all = co_await ranks_->all_reduce(own, ReduceOp::sum);
    std::ranges::copy(all.values<double>(), sums.begin());
  }
  if (all_rows == 0) fail(Errc::invalid_argument, "the validation pipeline gave no rows");
  auto sum = sums.begin();
  for (const auto& metric : objective_.metrics) metrics[metric.first] = *sum++ / all_rows;
  co_return metrics;
}

}  // namespace troupe::detail
