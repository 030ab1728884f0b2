#include "actors/serving/batcher_actor.hpp"

#include "actors/serving/ask.hpp"
#include "actors/serving/predictor_actor.hpp"
#include "engine/tensor/access.hpp"

namespace troupe::detail {
namespace {

// A request is taken only if the work ahead of it could be this much slower than of late.
constexpr double admission_margin = 2;
constexpr std::int64_t largest_sample_bytes = 4 << 20;

template <class ToMessage>
RequestId predict(BatcherActor& batcher, const Version& version, std::vector<Tensor> inputs,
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
      version_(std::make_shared<Version>(predictor)) {
  if (std::min(options.max_batch, options.max_waiting) < 1 || options.max_delay.count() < 0 ||
      options.max_in_flight < 0 || options.max_waiting_bytes < 0) {
    fail(Errc::invalid_argument,
         "a batcher's max_batch and max_waiting must be at least 1, and its other limits at least "
         "0");
  }
  if (options.max_in_flight == 0) options_.max_in_flight = scheduler().concurrency();
}

template <class Edit>
void BatcherActor::note(Edit edit) {
  const std::lock_guard lock(mutex_);
  edit(stats_);
  stats_.waiting = std::ssize(line_);
  stats_.running = std::ssize(requests_) - stats_.waiting;
}

BatcherStats BatcherActor::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

Predictor BatcherActor::predictor() const {
  const std::lock_guard lock(mutex_);
  return version_ ? version_->predictor : Predictor();
}

void BatcherActor::add_details(ActorSnapshot& snapshot) const {
  snapshot.bytes = waiting_bytes_.load(std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  if (stats_.running > 0) snapshot.waiting_for.emplace_back("its model");
}

void BatcherActor::require_room(const Query& query, Clock::Time deadline) const {
  if (line_.empty()) return;
  if (std::ssize(line_) >= options_.max_waiting ||
      waiting_bytes_ + total_bytes(query.inputs) > options_.max_waiting_bytes) {
    fail(Errc::overloaded, "the batcher \"{}\" has {} requests waiting, with {} bytes", path(),
         line_.size(), waiting_bytes_.load());
  }
  if (deadline == Clock::Time::max()) return;
  std::int64_t rows = waiting_rows_ + query.rows;
  for (const auto& [number, batch] : batches_) rows += batch.rows;
  const double seconds =
      static_cast<double>(rows) * pace_.seconds_per_row() / options_.max_in_flight;
  if (std::chrono::duration<double>(admission_margin * seconds) > deadline - clock().now())
    fail(Errc::overloaded,
         "the batcher \"{}\" has {:.3g} s of work, which is too much for the deadline", path(),
         seconds);
}

void BatcherActor::on(Submit& message) {
  const RequestId id = message.reply.id();
  Counter outcome = &BatcherStats::refused;
  try {
    if (refusal_) std::rethrow_exception(refusal_);
    outcome = &BatcherStats::failed;
    Query query(version_, message.inputs);
    outcome = &BatcherStats::refused;
    require_room(query, message.deadline);
    requests_.emplace(id, Request{std::move(query), message.arrival, std::move(message.reply)});
  } catch (...) {
    note([&](BatcherStats& stats) { ++(stats.*outcome); });
    throw;
  }
  message.inputs.clear();
  Request& request = requests_.at(id);
  enter_line(id, request);
  note([](BatcherStats&) {});
  if (message.deadline <= clock().now()) {
    Expire late{id};
    on(late);
    return;
  }
  if (message.deadline != Clock::Time::max())
    request.timer = send_at(*this, message.deadline, Expire{id});
  // Through the mailbox, so that requests that have already arrived can join this one.
  if (!std::exchange(is_dispatch_sent_, true)) send(*this, Dispatch{});
}

void BatcherActor::enter_line(RequestId id, Request& request) {
  request.batch = 0;
  line_.insert(id);
  waiting_rows_ += request.query.rows;
  waiting_bytes_ += total_bytes(request.query.inputs);
}

void BatcherActor::leave_line(RequestId id, const Request& request) {
  line_.erase(id);
  waiting_rows_ -= request.query.rows;
  waiting_bytes_ -= total_bytes(request.query.inputs);
}

void BatcherActor::on(Dispatch& /*message*/) {
  is_dispatch_sent_ = false;
  dispatch();
}

void BatcherActor::dispatch() {
  Clock::Time due = Clock::Time::max();
  while (!line_.empty() && std::ssize(batches_) < options_.max_in_flight) {
    bool is_full = false;
    const std::vector<RequestId> ids = next_batch(is_full);
    const std::chrono::nanoseconds waited = clock().now() - requests_.at(ids[0]).arrival;
    if (!batches_.empty() && !is_full && !refusal_ && waited < options_.max_delay) {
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
  const Query& first = requests_.at(*line_.begin()).query;
  std::vector<RequestId> ids{*line_.begin()};
  std::int64_t room = first.runs_alone ? 0 : options_.max_batch - first.rows;
  for (auto id = std::next(line_.begin()); id != line_.end() && room > 0; ++id) {
    const Query& query = requests_.at(*id).query;
    if (!first.can_join(query)) continue;
    room -= query.rows;
    if (room >= 0) ids.push_back(*id);
  }
  is_full = room <= 0;
  return ids;
}

void BatcherActor::start_batch(const std::vector<RequestId>& ids) {
  const std::uint64_t number = ++batches_started_;
  Batch& batch = batches_[number] = {.unanswered = ids.size(), .start = clock().now()};
  std::vector<const Query*> queries;
  for (const RequestId id : ids) {
    Request& request = requests_.at(id);
    leave_line(id, request);
    request.batch = number;
    queries.push_back(&request.query);
    batch.members.emplace_back(id, std::exchange(batch.rows, batch.rows + request.query.rows));
  }
  batch.version = queries[0]->version;
  note([&](BatcherStats& stats) {
    ++stats.batches;
    stats.batched_rows += batch.rows;
    for (const RequestId id : ids)
      record_in(stats.wait_time, batch.start - requests_.at(id).arrival);
  });
  try {
    batch.run = predict(*this, *batch.version, joined_inputs(queries),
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
  note([&](BatcherStats& stats) { record_in(stats.run_time, took); });
  if (!message.error) pace_.measure(batch.rows, took);
  const bool is_joined = batch.members.size() > 1;
  for (const auto& [id, first_row] : batch.members) {
    const auto found = requests_.find(id);
    if (found == requests_.end()) continue;
    Query& query = found->second.query;
    if (is_joined && (message.error || !have_rows(message.outputs, batch.rows))) {
      query.runs_alone = true;
      enter_line(id, found->second);
    } else if (message.error) {
      finish(id, &BatcherStats::failed, message.error);
    } else {
      keep_sample(query);
      finish(id, &BatcherStats::succeeded, nullptr,
             query.answer_from(message.outputs, is_joined ? first_row : -1));
    }
  }
  note([](BatcherStats&) {});
  dispatch();
}

void BatcherActor::finish(RequestId id, Counter outcome, const std::exception_ptr& error,
                          NamedTensors outputs) {
  Request& request = requests_.at(id);
  if (request.timer) clock().cancel_timer(*request.timer);
  Reply<NamedTensors> reply = std::move(request.reply);
  const std::chrono::nanoseconds took = clock().now() - request.arrival;
  requests_.erase(id);
  note([&](BatcherStats& stats) {
    ++(stats.*outcome);
    if (!error) record_in(stats.latency, took);
  });
  reply.answer(error, std::move(outputs));
}

void BatcherActor::give_up(RequestId id, Counter outcome, const std::exception_ptr& error) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  if (found->second.batch == 0) {
    leave_line(id, found->second);
  } else if (Batch& batch = batches_.at(found->second.batch); --batch.unanswered == 0) {
    PredictorActor::of(batch.version->predictor).withdraw(batch.run);
  }
  finish(id, outcome, error);
}

void BatcherActor::on(Expire& message) {
  give_up(
      message.id, &BatcherStats::expired,
      std::make_exception_ptr(make_error(
          Errc::deadline_exceeded, "the batcher \"{}\" had no answer at the deadline", path())));
  dispatch();
}

void BatcherActor::on(Withdraw& message) {
  give_up(message.id, &BatcherStats::cancelled, cancelled_error());
  for (Swap& swap : swaps_) {
    if (swap.reply.id() == message.id) cancel_swap(swap);
  }
  std::erase_if(drain_replies_, [&](const Reply<void>& reply) { return reply.id() == message.id; });
  dispatch();
}

// A copy, as the request's tensors may be its caller's own memory.
void BatcherActor::keep_sample(const Query& query) {
  if (sampled_version_ == stats_.version || query.version != version_ ||
      total_bytes(query.inputs) > largest_sample_bytes)
    return;
  sampled_version_ = stats_.version;
  try {
    std::vector<Tensor> copies = query.inputs;
    for (Tensor& input : copies)
      input = TensorAccess::copy_of(input.type(), input.bytes().data(), nullptr, {});
    sample_ = by_name(version_->predictor.inputs(), std::move(copies));
  } catch (...) {  // With no memory for a sample, the batch must still be answered.
  }
}

void BatcherActor::on(Swap& message) {
  if (refusal_) std::rethrow_exception(refusal_);
  swaps_.push_back(std::move(message));
  if (swaps_.size() == 1) try_next_swap();
}

void BatcherActor::cancel_swap(Swap& swap) {
  if (swap.trial != 0) PredictorActor::of(swap.next->predictor).withdraw(swap.trial);
  swap.reply = {};
}

void BatcherActor::try_next_swap() {
  while (!swaps_.empty()) {
    Swap& swap = swaps_.front();
    std::optional<Query> trial;
    try {
      if (sample_ && swap.reply) trial.emplace(swap.next, *sample_);
    } catch (const Error&) {  // The new version takes other inputs.
    }
    if (trial) {
      swap.trial =
          predict(*this, *trial->version, trial->inputs,
                  [](std::exception_ptr error, auto&&) { return TrialEnded{std::move(error)}; });
      return;
    }
    end_swap(nullptr);
  }
}

void BatcherActor::end_swap(const std::exception_ptr& error) {
  Swap swap = std::move(swaps_.front());
  swaps_.pop_front();
  if (swap.reply && !error) {
    note([&](BatcherStats& stats) {
      ++stats.version;
      version_.swap(swap.next);
    });
  }
  swap.reply.answer(error, {});
}

void BatcherActor::on(TrialEnded& message) {
  if (swaps_.empty()) return;  // It has stopped.
  end_swap(message.error);
  try_next_swap();
  dispatch();
}

void BatcherActor::on(Drain& message) {
  if (!refusal_)
    refusal_ =
        std::make_exception_ptr(make_error(Errc::closed, "the batcher \"{}\" has stopped", path()));
  drain_replies_.push_back(std::move(message.reply));
  dispatch();
}

void BatcherActor::on(Stop& message) {
  refusal_ = cancelled_error();
  while (!requests_.empty()) give_up(requests_.begin()->first, &BatcherStats::cancelled, refusal_);
  for (Swap& swap : swaps_) cancel_swap(swap);
  swaps_.clear();
  sample_.reset();
  std::shared_ptr<Version> last;  // It goes after the lock.
  note([&](BatcherStats&) { last.swap(version_); });
  dispatch();
  message.reply.succeed();
}

}  // namespace troupe::detail
