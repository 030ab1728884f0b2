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
  bool drop_remainder = false;  ///< Leaves out a last batch that is short.
};

/// A recipe for a stream of records, which an `InputStage` runs. It is immutable: each function
/// returns a longer one. The stream depends only on the source, the seeds and the pass.
class Pipeline {
 public:
  /// Pushes one pass of the data to `out`, and returns. Passes are numbered from 0.
  using Source = std::function<Task<>(Worker self, Queue out, std::int64_t pass)>;

  /// A record for each position of the first axis of `columns`. Until a `batch` or a `map`, only
  /// row numbers move, so shuffling all of them is cheap.
  static Pipeline rows(Record columns);
  /// The same for a data set: each record is a row's features and its label. Rows that are not in
  /// memory are read on the file thread, and shuffling all of them at once takes no memory.
  static Pipeline rows(const DataRows& data);
  /// Records that your own coroutine makes.
  static Pipeline source(Source source);

  /// Passes each record through `function`, in order.
  Pipeline map(Callback<Record(Record)> function) const;
  /// Draws at random from the next `buffer` records, in a new order for each pass.
  Pipeline shuffle(std::int64_t buffer, std::uint64_t seed = 0) const;
  /// Stacks each `size` records into one.
  Pipeline batch(std::int64_t size, BatchOptions options = {}) const;
  /// Goes through all that comes before it `times` times, or for ever, each as a new pass.
  Pipeline repeat(std::optional<std::int64_t> times = std::nullopt) const;
  /// Keeps record `index`, and every `count`th after it.
  Pipeline shard(std::int64_t count, std::int64_t index) const;
  /// Lets the step before it run that many records ahead, instead of 2.
  Pipeline prefetch(std::int64_t records) const;

 private:
  friend detail::InputStageState;
  explicit Pipeline(detail::PipelineStep last);
  static Pipeline numbering(std::shared_ptr<const detail::NumberedRows> rows);
  Pipeline then(detail::PipelineStep step) const;
  /// With row numbers turned into records.
  Pipeline expanded() const;
  /// With a step that `Link::own_rows` applies to.
  Pipeline divisible() const;

  std::shared_ptr<const detail::PipelineStep> last_;
};

/// Runs a pipeline, as a supervisor with a worker and a queue for each step. Stages are independent
/// of each other and of any graph. One lasts through its parent's restarts, and a `join` does not
/// wait for it. Copies refer to the same stage and may be used from any thread.
class InputStage {
 public:
  /// It does nothing until it is started.
  InputStage(const Parent& parent, std::string name, const Pipeline& pipeline);

  /// A paused stage goes on where it was. Any other starts over, with the pass after the one that
  /// it last started with.
  void start() const;
  /// Starts over with that pass.
  void start(std::int64_t pass) const;
  /// Until the next `start`, nothing moves from step to step, and pops wait. Nothing is lost.
  void pause() const;

  /// Cancels the pops, drops the records in flight, and completes when the steps have ended.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        endpoint(), "stop", [self = *this](auto& reply) { self.start_stop(reply); },
        std::forward<Token>(token));
  }
  void stop() const;

  /// The next record. Fails with `Errc::closed` at the end, with a step's failure after the records
  /// before it, and with `Errc::cancelled` if the stage is stopped.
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
