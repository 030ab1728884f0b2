#include "actors/jobs/training/gradient_workers.hpp"

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "actors/runtime/agreement.hpp"
#include "actors/runtime/buckets.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/ops/update.hpp"
#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

/// A shard is its rows, and then these as one more tensor.
enum Detail : std::uint8_t { step_number, part_number, batch_rows };

SessionOptions session_options(const Supervisor& home, const TrainingOptions& options) {
  // With every worker busy, about `workers` commits pass during a run. One far later is redone.
  return {.device = options.device,
          .variables = VariableStore(home, {.max_staleness = 4 * std::int64_t{options.workers}})};
}

std::vector<Variable> targets_of(const std::vector<Value>& updates) {
  std::vector<Variable> targets;
  for (const Value& value : updates) {
    const Node& node = node_of(value);
    if (node.kind != Node::Kind::update) continue;
    for (const Node* target : static_cast<const Update&>(*node.op).targets())
      targets.push_back(GraphAccess::handle<Variable>(*target));
  }
  return targets;
}

}  // namespace

Feeds feeds_for(const Objective& objective, const Record& batch, std::int64_t draw) {
  if (batch.size() != objective.inputs.size()) {
    fail(Errc::invalid_argument, "a batch has {} tensors, but the objective has {} inputs",
         batch.size(), objective.inputs.size());
  }
  Feeds feeds;
  for (std::size_t i = 0; i < batch.size(); ++i) feeds.push_back({objective.inputs[i], batch[i]});
  if (objective.draw) feeds.push_back({objective.draw, scalar(draw)});
  return feeds;
}

Crew::Crew(const Supervisor& home, const Graph& graph, const Objective& objective,
           const TrainingOptions& options, const std::optional<SummaryWriter>& logs,
           const std::optional<Channel>& ranks)
    : objective_(objective),
      options_(options),
      logs_(logs),
      ranks_(ranks),
      all_workers_(std::max(options.workers, ranks ? ranks->size() : 1)),
      session_(home, graph, session_options(home, options)),
      optimizer_(graph.scope("optimizer"), graph.trainable_variables(), options.optimizer),
      weight_(graph.input("optimizer/share", objective.loss.dtype(), objective.loss.shape())) {
  const std::vector<Variable> parameters = graph.trainable_variables();
  fetches_ = gradients(objective.loss, parameters, weight_);
  // A lone worker's gradients need never leave its GPU, unless its run updates a parameter anyway.
  const auto is_trainable = [](const Variable& variable) { return node_of(variable).trainable; };
  const bool commits_own =
      options.async || (!options.device.is_cpu() && !ranks && options.workers == 1 &&
                        std::ranges::none_of(targets_of(objective.updates), is_trainable));
  if (commits_own) fetches_ = {apply(fetches_)};
  kernels::Range own{0, all_workers_};
  if (ranks) {
    own = kernels::share(all_workers_, ranks->size(), ranks->rank());
    first_worker_ = static_cast<int>(own.begin);
    exchange_gradients(home, graph, std::exchange(fetches_, {}));
  }
  fetches_.insert(fetches_.begin(), objective.loss);

  const std::int64_t capacity = options.async ? 2 * std::int64_t{options.workers} : 1;
  for (Index worker = own.begin; worker < own.end; ++worker) {
    const std::string name = fmt::format("w{}", worker);
    if (options.async && worker > 0) {
      seats_.push_back({seats_[0].inbox, seats_[0].outbox});
    } else {
      seats_.push_back({Queue(home, {.capacity = capacity, .name = name + "-rows"}),
                        Queue(home, {.capacity = capacity, .name = name + "-results"})});
    }
    if (logs) seats_.back().log = logs->run("workers/" + name);
    if (commits_own || ranks) continue;
    const Graph inputs = graph.scope("optimizer/sum/" + name);
    std::vector<Value>& partials = partials_.emplace_back();
    for (const Variable& parameter : parameters)
      partials.push_back(inputs.input(parameter.name(), parameter.dtype(), parameter.shape()));
  }
  if (!partials_.empty()) update_from(seats_.size());
}

void Crew::exchange_gradients(const Supervisor& home, const Graph& graph,
                              std::vector<Value> values) {
  std::vector<TensorType> types;
  for (const Variable& parameter : graph.trainable_variables()) types.push_back(parameter.type());
  values.push_back(objective_.loss * weight_);
  types.push_back(weight_.type());
  reducer_.emplace(ranks_->nested("gradients"), graph.scope("optimizer/sum"), values,
                   std::move(types),
                   GradientReducerOptions{.purpose = "gradients", .workers = home});
  const std::vector<Value>& totals = reducer_->totals();
  shared_update_ = {totals.back(), apply({totals.begin(), totals.end() - 1})};
  updated_ = targets_of(objective_.updates);
}

Value Crew::apply(std::vector<Value> gradients) const {
  if (options_.max_gradient_norm)
    gradients = optim::clip_by_global_norm(gradients, *options_.max_gradient_norm);
  return optimizer_.apply(gradients);
}

const Value& Crew::update_from(std::size_t workers) {
  Value& update = updates_[workers];
  if (update) return update;
  std::vector<Value> totals;
  for (std::size_t i = 0; i < partials_[0].size(); ++i) {
    std::vector<Value> parts(workers);
    for (std::size_t worker = 0; worker < workers; ++worker) parts[worker] = partials_[worker][i];
    totals.push_back(sum_in_pairs(parts));
  }
  return update = apply(totals);
}

Task<> Crew::start(Supervisor team, std::shared_ptr<void> owner, std::int64_t first_step) {
  for (std::size_t i = 0; i < seats_.size(); ++i) {
    Seat& seat = seats_[i];
    seat.logged_step = first_step - 1;
    if (seat.log) co_await seat.log->async_mark_start(first_step);
    team.start(fmt::format("w{}", first_worker_ + i),
               [this, &seat, owner](const Worker&) { return work(seat); });
  }
}

// A stop can come at any await. The seat says how far the shard had got, so nothing is done twice.
Task<> Crew::work(Seat& seat) {
  while (true) {
    if (seat.shard.empty()) seat.shard = co_await seat.inbox.async_pop();
    const std::int64_t step = seat.shard.back().values<std::int64_t>()[step_number];
    if (seat.result.empty()) seat.result = co_await compute(seat.shard);

    // Logs come before the result, so that a checkpoint is never ahead of them.
    if (seat.result.size() > fetches_.size()) {
      co_await logs_->async_write(seat.result.back(), step);
      seat.result.pop_back();
    }
    // By multiples, and not by distance, so that a resumed run logs the steps of an unbroken one.
    if (seat.log && step / options_.log_every > seat.logged_step / options_.log_every) {
      co_await seat.log->async_scalar("loss/worker", as_number(seat.result[0]), step);
      seat.logged_step = step;
    }
    co_await seat.outbox.async_push(seat.result);
    seat.shard.clear();
    seat.result.clear();
  }
}

Task<Record> Crew::compute(const Record& shard) {
  const Record rows(shard.begin(), shard.end() - 1);
  const std::span<const std::int64_t> details = shard.back().values<std::int64_t>();
  const std::int64_t step = details[step_number];
  const std::int64_t worker = first_worker_ + details[part_number];
  Feeds feeds = feeds_for(objective_, rows, (step * all_workers_) + worker);
  const double share =
      static_cast<double>(count_rows(rows)) / static_cast<double>(details[batch_rows]);
  feeds.push_back({weight_, Tensor::full(weight_.type(), options_.async ? 1 : share)});

  std::vector<Value> fetches = fetches_;
  const bool is_first = worker == 0;
  if (is_first && logs_ && objective_.summaries && step % options_.log_every == 0)
    fetches.push_back(objective_.summaries);
  const std::size_t kept = fetches.size();
  if (is_first) fetches.insert(fetches.end(), objective_.updates.begin(), objective_.updates.end());
  if (reducer_) reducer_->add_to_run(feeds, fetches, details[part_number]);
  while (true) {
    try {
      Record result = co_await session_.async_run(feeds, fetches);
      result.resize(kept);
      co_return result;
    } catch (const Error& error) {
      if (error.code() != Errc::stale) throw;
    }
  }
}

Task<> Crew::train(Record batch, std::int64_t all_rows, std::int64_t step) {
  const std::int64_t rows = batch.empty() ? 0 : count_rows(batch);
  const std::int64_t parts = std::min(rows, std::ssize(seats_));
  if (reducer_) reducer_->begin_step(parts);
  for (std::int64_t part = 0; part < parts; ++part) {
    if (outstanding_ == 2 * seats_.size()) co_await collect_one();
    const auto [begin, end] = part_of_batch(rows, parts, part);
    Record shard = slice_rows(batch, begin, end);
    shard.push_back(tensor({step, part, all_rows}));
    co_await seats_[part].inbox.async_push(std::move(shard));
    if (options_.async) ++outstanding_;
  }
  if (reducer_) co_await update_with_other_ranks(parts);
  if (reducer_ || options_.async) co_return;

  Feeds feeds;
  loss_ = 0;
  for (std::int64_t part = 0; part < parts; ++part) {
    Record result = co_await seats_[part].outbox.async_pop();
    loss_ += as_number(result[0]) * static_cast<double>(part_of_batch(rows, parts, part).size()) /
             static_cast<double>(rows);
    if (partials_.empty()) co_return;
    for (std::size_t i = 1; i < result.size(); ++i)
      feeds.push_back({partials_[part][i - 1], std::move(result[i])});
  }
  co_await session_.async_run(std::move(feeds), update_from(parts));
}

Task<> Crew::update_with_other_ranks(std::int64_t parts) {
  for (std::int64_t part = 0; part < parts; ++part) co_await seats_[part].outbox.async_pop();
  const Record results = co_await session_.async_run(Feeds(), shared_update_);
  loss_ = as_number(results[0]);
  if (!updated_.empty()) co_await share_variables(*ranks_, session_.variables(), updated_);
}

Task<> Crew::collect_one() {
  const Record result = co_await seats_[0].outbox.async_pop();
  loss_ = as_number(result[0]);
  --outstanding_;
}

Task<> Crew::settle() {
  while (outstanding_ > 0) co_await collect_one();
}

}  // namespace troupe::detail
