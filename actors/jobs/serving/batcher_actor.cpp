#include "actors/jobs/serving/batcher_actor.hpp"

#include "actors/jobs/serving/ask.hpp"
#include "actors/jobs/serving/joining.hpp"
#include "actors/jobs/serving/predictor_actor.hpp"

namespace troupe::detail {
namespace {

// A request is admitted only if it would meet its deadline with the work this much slower than its
// estimate.
constexpr double admission_margin = 2;
// The margin while requests are being refused. The queue then stays full, so a longer one serves no
// more requests. Refusing also takes CPU time, and sharing a core alone halves the model's speed.
constexpr double overload_margin = 4;

double in_seconds(std::chrono::nanoseconds duration) {
  return std::chrono::duration<double>(duration).count();
}

template <class ToMessage>
RequestId predict(BatcherActor& batcher, const ModelVersion& version, std::vector<Tensor> inputs,
                  ToMessage to_message) {
  PredictorActor& predictor = PredictorActor::of(version.predictor);
  const auto start = [&](auto& reply) {
    send(predictor, PredictorActor::Predict{std::move(inputs), std::move(reply)});
  };
  return ask<std::vector<Tensor>>(batcher, predictor, true, start, to_message);
}

}  // namespace

BatcherActor::BatcherActor(Place place, const Predictor& predictor, const BatcherOptions& options)
    : Service(std::move(place), "batcher", Role::server),
      options_(options),
      stats_{.wait_time = empty_histogram(),
             .run_time = empty_histogram(),
             .latency = empty_histogram()},
      version_(std::make_shared<ModelVersion>(predictor, options)) {
  if (std::min(options.max_batch, options.max_waiting) < 1 || options.max_delay.count() < 0 ||
      options.max_in_flight < 0 || options.max_waiting_bytes < 0 ||
      !(options.padding.max_share >= 0)) {
    fail(Errc::invalid_argument,
         "a batcher's max_batch and max_waiting must be at least 1, and its other limits at least "
         "0");
  }
  if (options.max_in_flight == 0) options_.max_in_flight = scheduler().concurrency();
}

template <class Edit>
void BatcherActor::update_stats(Edit edit) {
  const std::lock_guard lock(mutex_);
  edit(stats_);
  stats_.waiting = std::ssize(queue_);
  stats_.running = std::ssize(requests_) - stats_.waiting;
}

void BatcherActor::update_stats() {
  update_stats([](BatcherStats&) {});
}

BatcherStats BatcherActor::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

Predictor BatcherActor::predictor() const {
  const std::lock_guard lock(mutex_);
  return version_ ? version_->predictor : Predictor();
}

BatchAxes BatcherActor::batch_axes() const {
  const std::lock_guard lock(mutex_);
  return version_ ? version_->describe_batch_axes() : BatchAxes{.obstacle = "it has stopped"};
}

void BatcherActor::add_details(ActorSnapshot& snapshot) const {
  snapshot.bytes = waiting_bytes_.load(std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  if (stats_.running > 0) snapshot.waiting_for.emplace_back("its model");
}

void BatcherActor::require_room(const RequestInputs& request) const {
  if (limited_requests_ >= options_.max_waiting ||
      (limited_requests_ > 0 && limited_bytes_ + request.bytes > options_.max_waiting_bytes)) {
    fail(Errc::overloaded, "the batcher \"{}\" has {} requests waiting, with {} bytes", path(),
         limited_requests_, limited_bytes_);
  }
}

// A request that finds the queue empty is always admitted. Its run corrects an estimate that is too
// high, which would otherwise refuse all requests for ever.
void BatcherActor::require_deadline_can_be_met(const RequestInputs& request, Clock::Time deadline) {
  const Clock::Time now = clock().now();
  if (queue_.empty() || deadline == Clock::Time::max() || deadline <= now) return;
  const double left = in_seconds(deadline - now);
  // Each of the `max_in_flight` slots can do `allowed` seconds of work in time. A long request
  // fills only one slot, so no request or batch counts for more than `allowed`.
  const double allowed = left / (now < overloaded_until_ ? overload_margin : admission_margin);
  const double own = estimator_.seconds_for(request.bytes);
  double work = std::min(own, allowed) + estimator_.seconds_waiting(allowed);
  for (const auto& [number, batch] : batches_)
    work += std::clamp(batch.expected_seconds - in_seconds(now - batch.start), 0., allowed);
  if (own > left) {
    fail(Errc::overloaded,
         "the batcher \"{}\" needs {:.3g} s for such a request, which is too much for the deadline",
         path(), own);
  }
  if (work >= allowed * options_.max_in_flight) {
    overloaded_until_ = std::max(overloaded_until_, deadline);
    fail(Errc::overloaded,
         "the batcher \"{}\" has at least {:.3g} s of work, which is too much for the deadline",
         path(), work / options_.max_in_flight);
  }
}

void BatcherActor::on(Submit& message) {
  const RequestId id = message.reply.id();
  Counter outcome = &BatcherStats::refused;
  try {
    if (stop_error_) std::rethrow_exception(stop_error_);
    outcome = &BatcherStats::failed;
    RequestInputs inputs(version_, message.inputs);
    outcome = &BatcherStats::refused;
    if (is_limited(message.reply)) require_room(inputs);
    require_deadline_can_be_met(inputs, message.deadline);
    if (inputs.is_example) version_->has_served_example = true;
    requests_.emplace(id,
                      PendingRequest{std::move(inputs), message.arrival, std::move(message.reply)});
  } catch (...) {
    update_stats([&](BatcherStats& stats) { ++(stats.*outcome); });
    throw;
  }
  message.inputs.clear();
  PendingRequest& request = requests_.at(id);
  enqueue(id, request);
  update_stats();
  if (message.deadline <= clock().now()) {
    Expire late{id};
    on(late);
    return;
  }
  if (message.deadline != Clock::Time::max())
    request.timer = send_at(*this, message.deadline, Expire{id});
  // Dispatching through the mailbox lets the requests that are already in it join this one.
  if (!std::exchange(is_dispatch_sent_, true)) send(*this, Dispatch{});
}

void BatcherActor::enqueue(RequestId id, PendingRequest& request) {
  request.batch = 0;
  queue_.insert(id);
  estimator_.add(request.inputs.bytes);
  waiting_bytes_ += request.inputs.bytes;
  if (!is_limited(request.reply)) return;
  ++limited_requests_;
  limited_bytes_ += request.inputs.bytes;
}

void BatcherActor::dequeue(RequestId id, const PendingRequest& request) {
  queue_.erase(id);
  estimator_.remove(request.inputs.bytes);
  waiting_bytes_ -= request.inputs.bytes;
  if (!is_limited(request.reply)) return;
  --limited_requests_;
  limited_bytes_ -= request.inputs.bytes;
}

void BatcherActor::on(Dispatch& /*message*/) {
  is_dispatch_sent_ = false;
  dispatch();
}

void BatcherActor::dispatch() {
  advance_swaps();
  Clock::Time due = Clock::Time::max();
  while (!queue_.empty() && std::ssize(batches_) < options_.max_in_flight) {
    bool is_full = false;
    const std::vector<RequestId> ids = next_batch(is_full);
    const std::chrono::nanoseconds waited = clock().now() - requests_.at(ids[0]).arrival;
    if (!batches_.empty() && !is_full && !stop_error_ && waited < options_.max_delay) {
      due = clock().after(options_.max_delay - waited);
      break;
    }
    start_batch(ids);
  }
  if (delay_timer_) clock().cancel_timer(*std::exchange(delay_timer_, std::nullopt));
  if (due != Clock::Time::max()) delay_timer_ = send_at(*this, due, Dispatch{});
  if (!requests_.empty() || !batches_.empty() || !swaps_.empty()) return;
  for (Reply<void>& reply : std::exchange(drain_replies_, {})) reply.succeed();
}

std::vector<RequestId> BatcherActor::next_batch(bool& is_full) const {
  const RequestInputs& first = requests_.at(*queue_.begin()).inputs;
  std::vector<RequestId> ids{*queue_.begin()};
  std::int64_t room = first.runs_alone ? 0 : options_.max_batch - first.rows;
  BatchExtent extent;
  extent.add(first);
  // `max_waiting` does not limit callers that await, so the queue can have any length. Searching
  // all of it for every batch would take quadratic time.
  std::int64_t unsearched = std::max(options_.max_waiting, options_.max_batch);
  for (auto id = std::next(queue_.begin()); id != queue_.end() && room > 0 && --unsearched > 0;
       ++id) {
    const RequestInputs& request = requests_.at(*id).inputs;
    if (!first.can_join(request)) continue;
    BatchExtent larger = extent;
    larger.add(request);
    if (larger.padding_share() > options_.padding.max_share) continue;
    room -= request.rows;
    if (room >= 0) ids.push_back(*id);
    extent = larger;
  }
  is_full = room <= 0;
  return ids;
}

void BatcherActor::start_batch(const std::vector<RequestId>& ids) {
  const std::uint64_t number = ++batches_started_;
  Batch& batch = batches_[number] = {.unanswered = ids.size(), .start = clock().now()};
  std::vector<const RequestInputs*> requests;
  for (const RequestId id : ids) {
    PendingRequest& request = requests_.at(id);
    dequeue(id, request);
    request.batch = number;
    requests.push_back(&request.inputs);
    batch.expected_seconds += estimator_.seconds_for(request.inputs.bytes);
    batch.members.emplace_back(id, std::exchange(batch.rows, batch.rows + request.inputs.rows));
  }
  batch.version = requests[0]->version;
  update_stats([&](BatcherStats& stats) {
    ++stats.batches;
    stats.batched_rows += batch.rows;
    for (const RequestId id : ids)
      record_in(stats.wait_time, batch.start - requests_.at(id).arrival);
  });
  try {
    batch.run = predict(*this, *batch.version, joined_inputs(requests),
                        [number](std::exception_ptr error, std::vector<Tensor> outputs) {
                          return BatchEnded{number, std::move(error), std::move(outputs)};
                        });
  } catch (...) {
    send(*this, BatchEnded{number, std::current_exception()});
  }
}

void BatcherActor::on(BatchEnded& message) {
  const Batch batch = std::move(batches_.extract(message.number).mapped());
  const std::chrono::nanoseconds took = clock().now() - batch.start;
  update_stats([&](BatcherStats& stats) { record_in(stats.run_time, took); });
  const bool is_joined = batch.members.size() > 1;
  const bool must_run_again =
      is_joined && (message.error || !can_divide(*batch.version, message.outputs, batch.rows));
  for (const auto& [id, first_row] : batch.members) {
    const auto found = requests_.find(id);
    if (found == requests_.end()) continue;
    RequestInputs& request = found->second.inputs;
    if (must_run_again) {
      request.runs_alone = true;
      enqueue(id, found->second);
    } else if (message.error) {
      finish(id, &BatcherStats::failed, message.error);
    } else {
      const double share =
          is_joined ? static_cast<double>(request.rows) / static_cast<double>(batch.rows) : 1;
      estimator_.measure(request.bytes, share * in_seconds(took), message.number);
      answer_member(id, batch, first_row, message.outputs);
    }
  }
  update_stats();
  dispatch();
}

void BatcherActor::answer_member(RequestId id, const Batch& batch, std::int64_t first_row,
                                 const std::vector<Tensor>& outputs) {
  const RequestInputs& request = requests_.at(id).inputs;
  NamedTensors answer;
  try {
    std::vector<Tensor> own =
        batch.members.size() > 1 ? own_outputs(request, outputs, first_row) : outputs;
    if (request.version == version_) samples_.offer(request, own);
    answer = request.answer_from(std::move(own));
  } catch (...) {  // If one answer cannot be made, the others must still be given.
    finish(id, &BatcherStats::failed, std::current_exception());
    return;
  }
  finish(id, &BatcherStats::succeeded, nullptr, std::move(answer));
}

void BatcherActor::finish(RequestId id, Counter outcome, const std::exception_ptr& error,
                          NamedTensors outputs) {
  PendingRequest& request = requests_.at(id);
  if (request.timer) clock().cancel_timer(*request.timer);
  Reply<NamedTensors> reply = std::move(request.reply);
  const std::chrono::nanoseconds took = clock().now() - request.arrival;
  requests_.erase(id);
  update_stats([&](BatcherStats& stats) {
    ++(stats.*outcome);
    if (!error) record_in(stats.latency, took);
  });
  reply.answer(error, std::move(outputs));
}

void BatcherActor::abort_request(RequestId id, Counter outcome, const std::exception_ptr& error) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  if (found->second.batch == 0) {
    dequeue(id, found->second);
  } else if (Batch& batch = batches_.at(found->second.batch); --batch.unanswered == 0) {
    PredictorActor::of(batch.version->predictor).withdraw(batch.run);
  }
  finish(id, outcome, error);
}

void BatcherActor::on(Expire& message) {
  abort_request(
      message.id, &BatcherStats::expired,
      std::make_exception_ptr(make_error(
          Errc::deadline_exceeded, "the batcher \"{}\" had no answer at the deadline", path())));
  dispatch();
}

void BatcherActor::on(Withdraw& message) {
  abort_request(message.id, &BatcherStats::cancelled, cancelled_error());
  for (Swap& swap : swaps_) {
    if (!swap.reply || swap.reply.id() != message.id) continue;
    cancel_trials(swap);
    swap.reply = {};
  }
  std::erase_if(drain_replies_, [&](const Reply<void>& reply) { return reply.id() == message.id; });
  dispatch();
}

void BatcherActor::on(Swap& message) {
  if (stop_error_) std::rethrow_exception(stop_error_);
  if (!requests_.empty()) message.last_earlier_request = requests_.rbegin()->first;
  swaps_.push_back(std::move(message));
  advance_swaps();
}

void BatcherActor::cancel_trials(const Swap& swap) {
  for (const RequestId trial : swap.trials)
    PredictorActor::of(swap.next->predictor).withdraw(trial);
}

// A swap that has no sample to try waits for a request to succeed. It waits only for requests that
// came before it, so a client whose requests all fail cannot hold it up for ever.
bool BatcherActor::must_wait_for_sample(const Swap& swap) const {
  return samples_.all().empty() && !requests_.empty() &&
         requests_.begin()->first <= swap.last_earlier_request;
}

void BatcherActor::start_trials(Swap& swap) {
  swap.trials.reserve(samples_.all().size());
  for (const std::shared_ptr<const ServedRequest>& sample : samples_.all()) {
    const auto ended = [sample](std::exception_ptr error, std::vector<Tensor> outputs) {
      return TrialEnded{sample, std::move(error), std::move(outputs)};
    };
    swap.trials.push_back(
        predict(*this, *swap.next, RequestInputs(swap.next, sample->inputs()).tensors, ended));
  }
}

void BatcherActor::on(TrialEnded& message) {
  if (swaps_.empty()) return;  // The batcher has stopped.
  Swap& swap = swaps_.front();
  ++swap.trials_ended;
  try {
    if (message.error) std::rethrow_exception(message.error);
    message.sample->require_usable(
        *version_, by_name(swap.next->predictor.outputs(), std::move(message.outputs)));
  } catch (...) {
    if (!swap.error) {
      swap.error = std::current_exception();
      cancel_trials(swap);
    }
  }
  dispatch();
}

void BatcherActor::advance_swaps() {
  while (!swaps_.empty()) {
    if (Swap& swap = swaps_.front(); swap.reply && !swap.is_forced && swap.trials.empty()) {
      try {
        require_same_interface(*version_, *swap.next);
        if (must_wait_for_sample(swap)) return;
        start_trials(swap);
      } catch (...) {
        swap.error = std::current_exception();
      }
    }
    if (swaps_.front().trials_ended < swaps_.front().trials.size()) return;
    Swap swap = std::move(swaps_.front());
    swaps_.pop_front();
    if (swap.reply && !swap.error) {
      if (swap.is_forced) {
        samples_.clear();
      } else {
        swap.next->has_served_example = version_->has_served_example;
      }
      update_stats([&](BatcherStats& stats) {
        ++stats.version;
        version_.swap(swap.next);
      });
    }
    swap.reply.answer(swap.error, {});
  }
}

void BatcherActor::on(AskEstimates& message) {
  send(*message.asker, Estimates{estimator_, overloaded_until_});
}

void BatcherActor::on(Estimates& message) {
  estimator_.copy_measurements(message.estimator);
  overloaded_until_ = std::max(overloaded_until_, message.overloaded_until);
}

void BatcherActor::on(Drain& message) {
  if (!stop_error_)
    stop_error_ =
        std::make_exception_ptr(make_error(Errc::closed, "the batcher \"{}\" has stopped", path()));
  drain_replies_.push_back(std::move(message.reply));
  dispatch();
}

void BatcherActor::on(Stop& message) {
  stop_error_ = cancelled_error();
  while (!requests_.empty())
    abort_request(requests_.begin()->first, &BatcherStats::cancelled, stop_error_);
  for (const Swap& swap : swaps_) cancel_trials(swap);
  swaps_.clear();
  samples_.clear();
  std::shared_ptr<ModelVersion> last;  // Destroyed only after the lock is released.
  update_stats([&](BatcherStats&) { last.swap(version_); });
  dispatch();
  message.reply.succeed();
}

}  // namespace troupe::detail
