#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include <troupe/batcher.hpp>

#include "actors/core/actor/wait_queue.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/jobs/serving/latency.hpp"
#include "actors/jobs/serving/request_inputs.hpp"
#include "actors/jobs/serving/swap_checks.hpp"
#include "actors/jobs/serving/wait_estimator.hpp"

namespace troupe::detail {

/// Each request is answered once: by its batch, its deadline or its withdrawal, whichever is first.
/// The oldest waiting request starts each batch. A batch that nobody waits for is cancelled.
class BatcherActor final : public Service {
 public:
  BatcherActor(Place place, const Predictor& predictor, const BatcherOptions& options);

  struct Submit {
    NamedTensors inputs;
    Clock::Time arrival;
    Clock::Time deadline;
    Reply<NamedTensors> reply;
  };
  /// Starts the batches that are due.
  struct Dispatch {};
  struct BatchEnded {
    std::uint64_t number;
    std::exception_ptr error;
    std::vector<Tensor> outputs;
  };
  /// Swaps take effect in order of arrival.
  struct Swap {
    std::shared_ptr<ModelVersion> next;
    bool is_forced;
    Reply<void> reply;                   // Empty once it is withdrawn.
    RequestId last_earlier_request = 0;  // The newest request that was unanswered when it arrived.
    std::vector<RequestId> trials;  // The runs of `next` on the samples, once they have started.
    std::size_t trials_ended = 0;
    std::exception_ptr error;  // Of the first check or trial that failed.
  };
  struct TrialEnded {
    std::shared_ptr<const ServedRequest> sample;
    std::exception_ptr error;
    std::vector<Tensor> outputs;
  };
  /// Is answered by sending `Estimates` to `asker`.
  struct AskEstimates {
    std::shared_ptr<BatcherActor> asker;
  };
  struct Estimates {
    WaitEstimator estimator;
    Clock::Time overloaded_until;
  };
  /// Refuses later requests, and is answered when no earlier one is left.
  struct Drain {
    Reply<void> reply;
  };

  void on(Submit& message);
  void on(Dispatch& message);
  void on(BatchEnded& message);
  void on(Swap& message);
  void on(TrialEnded& message);
  void on(AskEstimates& message);
  void on(Estimates& message);
  void on(Drain& message);
  void on(Expire& message);
  void on(Withdraw& message);
  void on(Stop& message);

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  // From any thread.
  BatcherStats stats() const;
  Predictor predictor() const;
  BatchAxes batch_axes() const;
  const BatcherOptions& options() const { return options_; }

 private:
  using Counter = std::int64_t BatcherStats::*;

  struct PendingRequest {
    RequestInputs inputs;
    Clock::Time arrival;
    Reply<NamedTensors> reply;
    std::optional<Clock::Timer> timer;
    std::uint64_t batch = 0;  // The number of its batch, or 0 while it waits.
  };
  struct Batch {
    std::shared_ptr<ModelVersion> version;
    std::vector<std::pair<RequestId, std::int64_t>> members;  // Each request, and its first row.
    std::int64_t rows = 0;
    double expected_seconds = 0;
    std::size_t unanswered = 0;
    Clock::Time start;
    RequestId run = 0;
  };

  void add_details(ActorSnapshot& snapshot) const override;
  /// Calls `edit(stats_)` under the lock, and recounts the waiting and running requests.
  template <class Edit>
  void update_stats(Edit edit);
  void update_stats();
  /// Whether the request counts toward `max_waiting` and `max_waiting_bytes`.
  bool is_limited(const Reply<NamedTensors>& reply) const {
    return options_.shed_load || !reply.caller_waits();
  }
  void require_room(const RequestInputs& request) const;
  void require_deadline_can_be_met(const RequestInputs& request, Clock::Time deadline);
  void enqueue(RequestId id, PendingRequest& request);
  void dequeue(RequestId id, const PendingRequest& request);
  void dispatch();
  /// The oldest waiting request, and those that can join it.
  std::vector<RequestId> next_batch(bool& is_full) const;
  void start_batch(const std::vector<RequestId>& ids);
  void finish(RequestId id, Counter outcome, const std::exception_ptr& error,
              NamedTensors outputs = {});
  void abort_request(RequestId id, Counter outcome, const std::exception_ptr& error);
  void answer_member(RequestId id, const Batch& batch, std::int64_t first_row,
                     const std::vector<Tensor>& outputs);
  static void cancel_trials(const Swap& swap);
  bool must_wait_for_sample(const Swap& swap) const;
  void start_trials(Swap& swap);
  void advance_swaps();

  BatcherOptions options_;
  std::map<RequestId, PendingRequest> requests_;
  std::set<RequestId> queue_;  // The waiting requests, oldest first.
  // The part of the queue that counts toward `max_waiting` and `max_waiting_bytes`.
  std::int64_t limited_requests_ = 0;
  std::int64_t limited_bytes_ = 0;
  std::map<std::uint64_t, Batch> batches_;
  std::uint64_t batches_started_ = 0;
  WaitEstimator estimator_;                            // Its measurements are kept across a swap.
  Clock::Time overloaded_until_ = Clock::Time::min();  // The last deadline that could not be met.
  bool is_dispatch_sent_ = false;
  std::optional<Clock::Timer> delay_timer_;
  std::deque<Swap> swaps_;  // Only the first has trials running.
  RequestSamples samples_;
  std::exception_ptr stop_error_;  // For new requests, once the batcher is stopping.
  emergency::Vector<Reply<void>> drain_replies_;

  // Other threads read these under the lock. Only the actor changes them, so it reads them without.
  mutable std::mutex mutex_;
  BatcherStats stats_;
  std::shared_ptr<ModelVersion> version_;
  std::atomic<std::int64_t> waiting_bytes_ = 0;
};

}  // namespace troupe::detail
