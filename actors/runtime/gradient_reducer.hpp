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
  /// Goes into the signature of each all-reduce. Ranks that give different purposes have diverged,
  /// and the job stops.
  std::string purpose;
  /// Set it if each worker computes a part of the step in a run of its own, and a later run reads
  /// the totals. The session that adds up the parts is then made under this parent. Leave it empty
  /// if one run both computes the gradients and reads their totals.
  std::optional<Parent> adder_parent{};
};

/// Adds up gradients over all ranks, once for each step. `Training` uses it, and so does `Replica`.
///
/// It adds two asynchronous ops to the graph for each of the `Buckets`. `Send` starts the bucket's
/// all-reduce as soon as this rank has computed the bucket, so that the network works during the
/// rest of the backward pass. `Receive` waits for the bucket's total, which any op can then read.
class GradientReducer {
 public:
  /// `types[i]` is the type of `gradients[i]`, with a fully known shape.
  GradientReducer(const Channel& ranks, const Graph& graph, const std::vector<Value>& gradients,
                  std::vector<TensorType> types, const GradientReducerOptions& options);

  /// Call it before any run of the step. `parts` is how many runs on this rank will send gradients,
  /// and may be 0. `rows` is the size of this rank's share of the batch. If it is given, the totals
  /// are means over all ranks' rows instead of sums.
  void begin_step(std::int64_t parts, std::optional<std::int64_t> rows = std::nullopt) const;

  /// Makes a run send its gradients, as part number `part` of the current step. It appends a feed
  /// and some fetches, whose results the caller should drop. If a restarted worker sends its part
  /// again, the second copy is ignored.
  void add_to_run(Feeds& feeds, std::vector<Value>& fetches, std::int64_t part) const;

  /// The total of each gradient. In each step, only one run may compute these values.
  const std::vector<Value>& totals() const { return totals_; }

 private:
  class Exchange;
  class Send;
  class Receive;

  // A constant that each sending run overrides with a feed of {step, part}. The step's number lets
  // `Send` ignore a late run of an earlier step.
  Value step_and_part_;
  std::vector<Value> fetches_;
  std::vector<Value> totals_;
  std::shared_ptr<Exchange> exchange_;
};

}  // namespace troupe::detail
