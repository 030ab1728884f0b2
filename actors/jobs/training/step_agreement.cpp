#include "actors/jobs/training/step_agreement.hpp"

#include <numeric>

namespace troupe::detail {

Task<NextStep> agree_on_next_step(const std::optional<Channel>& ranks, StepReport own) {
  if (!ranks) {
    co_return NextStep{
        .has_batch = own.has_batch, .rows = own.rows, .must_stop = own.is_stop_requested};
  }
  // The tensor has three counts, and then a slot for each rank's rows. A rank leaves the other
  // ranks' slots at 0, so the sum shows every rank's rows apart.
  enum Slot : std::uint8_t { batches, stop_requests, restarts, rows_of_rank_0 };
  std::vector<std::int64_t> slots(rows_of_rank_0 + ranks->size());
  slots[batches] = own.has_batch ? 1 : 0;
  slots[stop_requests] = own.is_stop_requested ? 1 : 0;
  slots[restarts] = own.worker_restarts;
  slots[rows_of_rank_0 + ranks->rank()] = own.rows;
  const Tensor report = tensor(slots, {std::ssize(slots)});
  const Tensor result = co_await ranks->all_reduce(report, ReduceOp::sum);
  const std::span<const std::int64_t> sums = result.values<std::int64_t>();
  const std::span<const std::int64_t> rows = sums.subspan(rows_of_rank_0);
  co_return NextStep{.has_batch = sums[batches] > 0,
                     .rows = std::reduce(rows.begin(), rows.end()),
                     .rows_on_lower_ranks = std::reduce(rows.begin(), rows.begin() + ranks->rank()),
                     .must_stop = sums[stop_requests] > 0,
                     .restarts_on_other_ranks = sums[restarts] - own.worker_restarts};
}

}  // namespace troupe::detail
