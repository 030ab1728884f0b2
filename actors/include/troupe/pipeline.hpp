#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <troupe/callback.hpp>
#include <troupe/dataset.hpp>
#include <troupe/queue.hpp>
#include <troupe/worker.hpp>

namespace troupe {
namespace detail {
class NumberedRows;
struct PipelineStep;
class InputStageState;
}  // namespace detail

struct BatchOptions {
  bool drop_remainder = false;  ///< Drops the last batch if it is not full.
};

/// Describes a stream of records, like TensorFlow's `tf.data.Dataset`. An `InputStage` runs it:
///
///     Pipeline::rows({images, labels}).shuffle(10'000).batch(64).repeat()
///
/// A pipeline is immutable, and each transformation returns a new pipeline. One trip through the
/// data is called a pass. The stream is deterministic: it depends only on the source, the seeds and
/// the number of the pass.
class Pipeline {
 public:
  /// Pushes one pass of the data to `out`, and returns. Passes are numbered from 0.
  using Source = std::function<Task<>(Worker self, Queue out, std::int64_t pass)>;

  /// Gives one record for each row of `columns`, that is, for each position on their first axis.
  /// Steps before the first `batch`, `map` or `prefetch` handle only row numbers, so shuffling all
  /// the rows is cheap.
  static Pipeline rows(Record columns);
  /// Gives one record for each row of a data set: the row's features and its label. Rows that are
  /// not in memory are read on the file thread. If the next step is a `shuffle` whose buffer covers
  /// all the rows, that shuffle needs no memory.
  static Pipeline rows(const DataRows& data);
  /// Gives the records that your own coroutine pushes.
  static Pipeline source(Source source);

  /// Passes each record through `function`, in order.
  Pipeline map(Callback<Record(Record)> function) const;
  /// Draws at random from the next `buffer` records, in a new order for each pass.
  Pipeline shuffle(std::int64_t buffer, std::uint64_t seed = 0) const;
  /// Stacks every `size` consecutive records into one record.
  Pipeline batch(std::int64_t size, BatchOptions options = {}) const;
  /// Repeats the earlier steps `times` times or, by default, for ever. Each repetition is a new
  /// pass, and so is shuffled differently.
  Pipeline repeat(std::optional<std::int64_t> times = std::nullopt) const;
  /// Keeps record `index`, and every `count`th after it.
  Pipeline shard(std::int64_t count, std::int64_t index) const;
  /// Lets the previous step run up to `records` records ahead of its consumer. The default is 2.
  Pipeline prefetch(std::int64_t records) const;

 private:
  friend detail::InputStageState;
  explicit Pipeline(detail::PipelineStep last);
  /// A pipeline that gives the numbers from 0 up to `rows->count()`.
  static Pipeline numbering(std::shared_ptr<const detail::NumberedRows> rows);
  Pipeline then(detail::PipelineStep step) const;
  /// If this pipeline gives row numbers, returns it with a step that turns them into records.
  Pipeline expanded() const;
  /// Returns this pipeline with a step that divides each batch among the ranks, unless it already
  /// has such a step.
  Pipeline divisible() const;

  std::shared_ptr<const detail::PipelineStep> last_;
};

/// Runs a pipeline, as a supervisor with one worker and one queue for each step. Stages are
/// independent of each other and of any graph. A stage survives the restarts of its parent, and the
/// parent's `join` does not wait for it. Copies refer to the same stage and may be used from any
/// thread.
class InputStage {
 public:
  /// The stage produces nothing until `start` is called.
  InputStage(const Parent& parent, std::string name, const Pipeline& pipeline);

  /// Resumes a paused stage. Otherwise, starts from the beginning of the data: with pass 0 the
  /// first time, and after that with the pass that follows the one it last started with.
  void start() const;
  /// Starts from the beginning of the data, with pass number `pass`.
  void start(std::int64_t pass) const;
  /// Until the next `start`, no record moves from step to step, and pops wait. No record is lost.
  void pause() const;

  /// Cancels waiting pops, drops the records in flight, and completes when all steps have ended.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        endpoint(), "stop", [self = *this](auto& reply) { self.start_stop(reply); },
        std::forward<Token>(token));
  }
  void stop() const;

  /// Takes the next record. Fails with `Errc::closed` at the end of the stream, and with
  /// `Errc::cancelled` if the stage is stopped. If a step fails, the records that came before the
  /// failure are delivered first, and then the pop fails with that step's error.
  template <CompletionFor<Record> Token = DefaultToken>
  auto async_pop(Token&& token = {}) const {
    return output().async_pop(std::forward<Token>(token));
  }
  Record pop() const { return output().pop(); }

 private:
  friend detail::InputStageState;
  Queue output() const;
  std::shared_ptr<detail::Endpoint> endpoint() const;
  void start_stop(detail::Reply<void>& reply) const;

  std::shared_ptr<detail::InputStageState> state_;
};

}  // namespace troupe
