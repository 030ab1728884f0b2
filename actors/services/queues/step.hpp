#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <troupe/pipeline.hpp>

#include "actors/services/queues/records.hpp"

namespace troupe::detail {

/// A step's two queues, for one start of its stage.
///
/// A queue carries records or, after `Pipeline::rows`, vectors of row numbers. Before a `repeat`,
/// the stage's `boundary` goes between passes. The close of the queue ends the last one.
class StepContext {
 public:
  /// Ends a step whose neighbour has ended it.
  struct Interrupted {
    std::exception_ptr upstream_failure;
  };

  /// The next item of this pass, or nothing at its end.
  Task<std::optional<Record>> next();
  /// After `next` gave nothing: whether another pass follows.
  bool has_next_pass() const { return !exhausted; }
  /// Whether the next step still takes records.
  Task<bool> is_output_open() const;
  Task<> emit(Record record) const;
  Task<> emit_rows(std::span<const Index> rows) const;
  Task<> emit_boundary() const { return emit(Record(1, boundary)); }
  /// Which rows of a batch of that many are this rank's.
  kernels::Range own_rows(Index rows) const { return part_of_batch(rows, ranks, rank); }

  std::optional<Queue> in;
  Queue out;
  Tensor boundary;
  std::int64_t first_pass;
  /// How many passes the steps after this one repeat it for, or nothing for no end.
  std::optional<std::int64_t> passes;
  std::shared_ptr<Ledger> ledger;
  // Only the last step that `divides` is told of other ranks.
  int rank = 0;
  int ranks = 1;
  bool exhausted = false;
};

struct PipelineStep {
  std::string name;
  /// Does all passes. The step outlives the call.
  std::function<Task<>(Worker, StepContext&)> run;
  std::shared_ptr<const NumberedRows> rows{};  ///< If it gives row numbers, what they number.
  std::int64_t capacity = 2;
  std::optional<std::int64_t> repeats = 1;
  std::shared_ptr<const PipelineStep> previous{};
  int position = 1;
  std::string settings{};  ///< What ranks must agree on.
  bool divides = false;    ///< It gives only the `Link::own_rows` of each batch.
};

}  // namespace troupe::detail
