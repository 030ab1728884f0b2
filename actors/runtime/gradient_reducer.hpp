#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/graph.hpp>
#include <troupe/parent.hpp>

#include "actors/net/channel.hpp"

namespace troupe::detail {

struct GradientReducerOptions {
  std::string purpose;  ///< Ranks that give different ones have diverged, which stops the job.
  /// Set if several workers each run a part of the step, and a later run reads the totals. The
  /// session that adds up the parts is then made here. Without it, one run does the whole step.
  std::optional<Parent> workers{};
};

/// Adds up gradients over all ranks, once for each step. Both a `Training` and a session that ranks
/// share use it.
///
/// It adds two asynchronous ops to the graph for each bucket of gradients. The first sends the
/// bucket off as soon as a run has computed it, so that the network works during the rest of the
/// backward pass. The second waits for the bucket's total, which any op can then read.
class GradientReducer {
 public:
  /// Each of `gradients` has the type in the same place of `types`, whose shape is known.
  GradientReducer(const Channel& ranks, const Graph& graph, const std::vector<Value>& gradients,
                  std::vector<TensorType> types, const GradientReducerOptions& options);

  /// Call it before any run of the step, with the number of runs that will send gradients. That
  /// may be 0. With `rows`, this rank's share of the batch, the totals are means over all ranks'
  /// rows instead of sums.
  void begin_step(std::int64_t parts, std::optional<std::int64_t> rows = std::nullopt) const;

  /// Makes a run send its gradients, as that part of the current step. It appends fetches, whose
  /// results the caller should drop. A restarted worker may send its part again, which changes
  /// nothing.
  void add_to_run(Feeds& feeds, std::vector<Value>& fetches, std::int64_t part) const;

  /// One for each gradient. Only one run of each step may compute them.
  const std::vector<Value>& totals() const { return totals_; }

 private:
  class Step;
  class Send;
  class Receive;

  Value ticket_;  // Fed with the numbers of the step and the part.
  std::vector<Value> fetches_;
  std::vector<Value> totals_;
  std::shared_ptr<Step> step_;
};

}  // namespace troupe::detail
