#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <troupe/pipeline.hpp>

#include "actors/services/queues/records.hpp"

namespace troupe::detail {

/// What one step of a pipeline works with during one run of its stage: its input queue, its output
/// queue and the passes that it is to make.
///
/// A queue carries records or, after `Pipeline::rows`, vectors of row numbers. The steps before a
/// `repeat` make several passes through the same queues, and separate them with a marker: a record
/// that holds only the `boundary` tensor. Closing the queue ends the last pass.
class StepContext {
 public:
  /// Thrown to end a step because the step before it has failed, or because the step after it has
  /// closed the queue between them.
  struct Interrupted {
    std::exception_ptr upstream_failure;
  };

  /// The next item of the current pass, or nothing at the end of the pass.
  Task<std::optional<Record>> next();
  /// Whether another pass follows. Ask this after `next` has returned nothing.
  bool has_next_pass() const { return !exhausted; }
  /// Whether the next step still accepts records.
  Task<bool> is_output_open() const;
  Task<> emit(Record record) const;
  Task<> emit_rows(std::span<const Index> rows) const;
  Task<> emit_boundary() const { return emit(Record(1, boundary)); }
  /// The rows that belong to this rank, in a batch of `rows` rows.
  kernels::Range own_rows(Index rows) const { return part_of_batch(rows, ranks, rank); }

  std::optional<Queue> in;
  Queue out;
  Tensor boundary;
  std::int64_t first_pass;
  /// How many passes the later `repeat` steps need from this step. It is empty if they never end.
  std::optional<std::int64_t> passes;
  std::shared_ptr<Ledger> ledger;
  // A batch is divided only once, so only the last step that `divides` gets the real values.
  int rank = 0;
  int ranks = 1;
  bool exhausted = false;
};

/// One step of a `Pipeline`. A pipeline points to its last step, and each step to the one before.
struct PipelineStep {
  std::string name;
  /// The body of the step's worker, which makes all the passes. The step outlives the coroutine.
  std::function<Task<>(Worker, StepContext&)> run;
  /// If the step gives row numbers, the table that they refer to.
  std::shared_ptr<const NumberedRows> rows{};
  /// The capacity of the step's output queue.
  std::int64_t capacity = 2;
  /// How many passes of its input the step joins into one. It is empty for an endless `repeat`.
  std::optional<std::int64_t> repeats = 1;
  std::shared_ptr<const PipelineStep> previous{};
  int position = 1;
  std::string settings{};  ///< The step's arguments as text, which the ranks compare.
  bool divides = false;    ///< The step gives only the `StepContext::own_rows` of each batch.
};

}  // namespace troupe::detail
