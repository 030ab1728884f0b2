#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/predictor.hpp>

namespace troupe {

/// Lets requests be joined that differ in the length of one axis, such as sentences. Shorter ones
/// are padded at the end, and each answer is trimmed to the shape that it would have had alone.
/// This declares that the padding changes nothing in what remains of an answer, as when a mask is
/// filled with 0. The batcher cannot check that.
struct BatchPadding {
  /// It counts the batch axis too, and must be open in each input in `fill`.
  int axis = 1;
  /// The inputs that are padded, each with the value that fills it. By default there are none.
  std::map<std::string, Scalar> fill{};
  /// A request does not join a batch if more than this share of the batch would then be padding.
  double max_share = 0.5;
};

struct BatcherOptions {
  /// By default, requests are joined only along axes whose rows the model's graph is shown to keep
  /// apart: see `Batcher::batch_axes`. Setting this skips that analysis. It declares that in every
  /// input and output of every version of the model, a row of this axis depends on no other row. A
  /// model that does not leave the axis open fails with `Errc::invalid_argument`.
  std::optional<int> batch_axis{};
  /// The most rows that are joined into one run. A larger request runs alone, so 1 joins nothing.
  std::int64_t max_batch = 32;
  /// How long a request may wait for others to join it, while an earlier batch is running.
  std::chrono::nanoseconds max_delay = std::chrono::milliseconds(1);
  /// The most batches that run at once. 0 means one for each of the runtime's threads.
  int max_in_flight = 0;
  /// Limits on the number of waiting requests, and on the bytes of their inputs. A request that
  /// would exceed either fails at once with `Errc::overloaded`, unless no other is waiting. The
  /// limits leave out callers that block or `co_await`, since each has only one request at a time.
  std::int64_t max_waiting = 1024;
  std::int64_t max_waiting_bytes = 64 << 20;
  /// Applies those limits to callers that block or `co_await` too. Set it in a server that has a
  /// coroutine for each connection.
  bool shed_load = false;
  std::string name = "batcher";
  BatchPadding padding{};
};

/// How a batcher joins the requests for one version of its model.
struct BatchAxes {
  /// The axis of each input along which requests are joined. It is empty if each runs alone.
  std::map<std::string, int> inputs{};
  /// The axis of each output along which the answers are divided.
  std::map<std::string, int> outputs{};
  /// Why each request runs alone, such as the op that mixes the rows. Empty if requests are joined.
  std::string obstacle{};
};

struct SwapOptions {
  /// Skips the checks and the trial runs, for a model that the present clients cannot use.
  bool force = false;
};

/// Durations, counted in buckets.
struct LatencyHistogram {
  struct Bucket {
    std::chrono::nanoseconds limit{};  ///< The upper bound. The last is `nanoseconds::max()`.
    std::int64_t count = 0;            ///< Durations above the previous limit, and up to this one.
  };

  std::vector<Bucket> buckets{};
  std::int64_t count = 0;
  std::chrono::nanoseconds total{0};

  /// The lowest bucket limit that covers at least `share`, from 0 to 1, of the durations.
  std::chrono::nanoseconds quantile(double share) const;
};

/// A consistent snapshot of a batcher's counters. Each request is in exactly one of the counts from
/// `refused` to `cancelled`, and its outcome is counted before its caller gets the answer.
struct BatcherStats {
  std::int64_t version = 1;  ///< The model's version, which each swap raises by 1.

  std::int64_t refused = 0;  ///< The batcher was overloaded, or was stopping.
  std::int64_t waiting = 0;
  std::int64_t running = 0;
  std::int64_t succeeded = 0;
  std::int64_t failed = 0;   ///< The inputs did not fit the model, or the model failed on them.
  std::int64_t expired = 0;  ///< The deadline that `within` sets passed before the answer.
  std::int64_t cancelled = 0;

  std::int64_t batches = 0;       ///< Runs of the model.
  std::int64_t batched_rows = 0;  ///< The rows in all those runs.
  LatencyHistogram wait_time{};   ///< Of requests, from arrival to the start of a batch.
  LatencyHistogram run_time{};    ///< Of batches.
  LatencyHistogram latency{};     ///< Of requests that succeeded, from arrival to the answer.
};

/// Serves a model, with deadlines, a bounded queue and swaps. When nothing is running, a request
/// starts at once. Copies refer to the same batcher and may be used from any thread.
///
/// Requests that overlap are joined along the model's batch axes, if it has any and their other
/// axes agree. If such a batch fails, each of its requests is run again alone.
class Batcher {
 public:
  Batcher(const Parent& parent, const Predictor& predictor, const BatcherOptions& options = {});

  /// A handle to the same batcher, whose requests fail with `Errc::deadline_exceeded` after
  /// `timeout`. If the queue is too long for a request to be answered in time, the request is
  /// refused at once instead, with `Errc::overloaded`.
  Batcher within(std::chrono::nanoseconds timeout) const;

  /// Takes some rows for each input, and gives their outputs. It also takes a single example that
  /// lacks the batch axis, and then gives the outputs without that axis too. If the model has no
  /// batch axis, an example may lack the first axis, provided that axis is open in every input and
  /// output, and no input names a later axis "batch".
  template <CompletionFor<NamedTensors> Token = DefaultToken>
  auto async_run(NamedTensors inputs, Token&& token = {}) const {
    return detail::initiate<NamedTensors>(
        actor_, "run",
        [self = *this, inputs = std::move(inputs)](auto& reply) mutable {
          self.start_run(std::move(inputs), reply);
        },
        std::forward<Token>(token));
  }
  NamedTensors run(NamedTensors inputs) const;

  /// Has later requests served by `next`. Earlier requests finish on their own version.
  ///
  /// Unless it is forced, the swap fails with `Errc::invalid_argument`, and nothing changes, if
  /// `next` takes other inputs or lacks an output. Otherwise `next` gets trial runs on a few
  /// requests that were served earlier. The swap fails if a trial fails, or gives NaN or infinity
  /// where the present model gave a number. Cancelling the swap cancels the trials.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_swap(const Predictor& next, SwapOptions options, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "swap",
        [self = *this, next, options](auto& reply) { self.start_swap(next, options, reply); },
        std::forward<Token>(token));
  }
  template <CompletionFor<void> Token = DefaultToken>
  auto async_swap(const Predictor& next, Token&& token = {}) const {
    return async_swap(next, SwapOptions{}, std::forward<Token>(token));
  }
  void swap(const Predictor& next, SwapOptions options = {}) const;

  /// Starts from the running times that `other` has measured, without waiting. A batcher that takes
  /// over the clients of another can then refuse the right requests before it has run any.
  void copy_estimates_from(const Batcher& other) const;

  /// Refuses later requests with `Errc::closed`, and completes when all earlier ones are answered.
  /// Stopping the batcher's supervisor cancels the earlier requests instead.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "stop", [self = *this](auto& reply) { self.start_stop(reply); },
        std::forward<Token>(token));
  }
  void stop() const;

  /// These three send no message, so they work on any thread at any time.
  BatcherStats stats() const;
  /// How the requests for the present version are joined, or why they are not.
  BatchAxes batch_axes() const;
  /// The version that takes new requests. It is null once the supervisor has stopped the batcher.
  Predictor predictor() const;

 private:
  void start_run(NamedTensors inputs, detail::Reply<NamedTensors>& reply) const;
  void start_swap(const Predictor& next, SwapOptions options, detail::Reply<void>& reply) const;
  void start_stop(detail::Reply<void>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
  std::chrono::nanoseconds timeout_ = std::chrono::nanoseconds::max();
};

}  // namespace troupe
