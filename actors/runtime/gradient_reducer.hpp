#pragma once

#include <memory>

#include <troupe/cluster.hpp>
#include <troupe/session.hpp>
#include <troupe/supervisor.hpp>

namespace troupe::detail {

/// Adds up some values over all workers of all ranks, once for each step.
///
/// A worker's run hands over each bucket as soon as that is computed, and goes on with its backward
/// pass. When all of this rank's workers have, their sum is reduced over the ranks. A worker that
/// is restarted may hand a bucket over again, which changes nothing.
class GradientExchange {
 public:
  /// Each of `values` has the type in the same place of `types`.
  GradientExchange(const Supervisor& home, const Cluster& ranks, const Graph& scope,
                   const std::vector<Value>& values, std::vector<TensorType> types);

  /// Makes a run hand over that part of the step. It adds fetches, whose results are of no use.
  void add_to_run(Feeds& feeds, std::vector<Value>& fetches, std::int64_t step,
                  std::int64_t part) const;

  /// Before any run of the step. This rank may have no parts.
  void begin(std::int64_t step, std::int64_t parts) const;
  /// Waits for the step's sums, and gives the feeds that `totals` need.
  Task<Feeds> collect() const;
  const std::vector<Value>& totals() const { return totals_; }

 private:
  class Tray;
  class HandOver;

  Value ticket_;
  std::vector<Value> fetches_;
  std::vector<Value> reduced_;  // An input for each bucket.
  std::vector<Value> totals_;
  std::shared_ptr<Tray> tray_;
};

}  // namespace troupe::detail
