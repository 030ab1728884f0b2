#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <troupe/rl/collector.hpp>

namespace troupe::rl {

/// Equally long trajectories, seen as one table. Its first `steps()` rows are the first step of all
/// environments, then their second step, and so on. The final observations follow, in rows that
/// have only an observation and a state. Observations are not joined, so that frames are held only
/// once.
class RolloutBatch {
 public:
  explicit RolloutBatch(std::vector<Trajectory> trajectories);

  const std::vector<Trajectory>& trajectories() const noexcept { return trajectories_; }
  std::int64_t steps() const noexcept { return steps_; }
  /// `steps()`, and the number of final observations.
  std::int64_t rows() const noexcept { return std::ssize(observations_); }
  /// How many observations to take at a time, so that their copy and what is computed from it stay
  /// small.
  std::int64_t chunk_rows() const noexcept;

  /// A row for each step, as in `column(&Trajectory::rewards)`.
  Tensor column(Tensor Trajectory::* member) const;
  /// The same for one of `Trajectory::extras`.
  Tensor extra(std::size_t index) const;
  /// For each step, the row that it led to.
  Tensor next_rows() const;
  /// A recurrent model's state in each of the `rows()`. Null for other models.
  Tensor states() const;
  /// A copy of those rows' observations.
  Tensor observations(std::span<const std::int64_t> rows) const;
  Tensor observations(std::int64_t begin, std::int64_t end) const;

 private:
  /// Calls `visit(trajectory, its row, the batch's row, count)` for runs of rows that cover the
  /// first `end` of the batch, which is `steps()` or `rows()`.
  template <class Visit>
  void for_each_run(std::int64_t end, Visit visit) const;
  /// Joins what `select` gives for each trajectory, whose rows take its first `axes` axes.
  template <class Select>
  Tensor join(std::int64_t end, int axes, Select select) const;

  std::vector<Trajectory> trajectories_;
  std::int64_t steps_ = 0;
  TensorType observation_;
  std::vector<const std::byte*> observations_;  // Into `trajectories_`, for each row.
};

}  // namespace troupe::rl
