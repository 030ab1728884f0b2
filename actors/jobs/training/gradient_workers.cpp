#include "actors/jobs/training/gradient_workers.hpp"

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "actors/jobs/training/batches.hpp"
#include "actors/runtime/buckets.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/ops/update.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

/// With `async`, a worker can have one shard in progress and one waiting.
constexpr std::int64_t async_shards_per_worker = 2;

std::string gradient_worker_name(std::int64_t number) { return fmt::format("w{}", number); }

SessionOptions session_options(const Supervisor& root, const TrainingOptions& options) {
  // While one asynchronous worker computes, each of the others commits about one update. An update
  // that is four times as far behind fails as stale, and `compute` runs it again.
  return {.device = options.device,
          .variables = VariableStore(root, {.max_staleness = 4 * std::int64_t{options.workers}})};
}

std::vector<Variable> variables_changed_by(const std::vector<Value>& updates) {
  std::vector<Variable> targets;
  for (const Value& value : updates) {
    const Node& node = node_of(value);
    if (node.kind != Node::Kind::update) continue;
    for (const Node* target : static_cast<const Update&>(*node.op).targets())
      targets.push_back(handle_of<Variable>(*target));
  }
  return targets;
}

double loss_in(const Record& result) { return as_number(result.front()); }

}  // namespace

Record GradientWorkers::Shard::pack() && {
  rows.push_back(tensor({step, index, all_rows}));
  return std::move(rows);
}

GradientWorkers::Shard GradientWorkers::Shard::unpack(Record record) {
  const Tensor last = std::move(record.back());
  record.pop_back();
  const std::span<const std::int64_t> numbers = last.values<std::int64_t>();
  return {
      .rows = std::move(record), .step = numbers[0], .index = numbers[1], .all_rows = numbers[2]};
}

// Building the graph.

GradientWorkers::GradientWorkers(const Supervisor& root, const TrainingConfig& config,
                                 const std::optional<SummaryWriter>& logs,
                                 const std::optional<Channel>& ranks)
    : objective_(config.objective),
      options_(config.options),
      logs_(logs),
      ranks_(ranks),
      all_workers_(std::max(options_.workers, ranks ? ranks->size() : 1)),
      session_(root, config.graph, session_options(root, options_)),
      optimizer_(config.graph.scope("optimizer"), config.graph.trainable_variables(),
                 options_.optimizer),
      shard_weight_(
          config.graph.input("optimizer/share", objective_.loss.dtype(), objective_.loss.shape())),
      mode_(choose_mode(config, ranks.has_value())),
      fetches_{objective_.loss} {
  const std::vector<Variable> parameters = config.graph.trainable_variables();
  const std::vector<Value> shard_gradients = gradients(objective_.loss, parameters, shard_weight_);
  if (mode_ == Mode::own_update) fetches_.push_back(clip_and_apply(shard_gradients));
  if (mode_ == Mode::cluster_sum) build_cluster_sum(root, config.graph, shard_gradients);

  // If the workers do not divide evenly, the lower ranks get one more.
  const kernels::Range own = ranks ? kernels::share(all_workers_, ranks->size(), ranks->rank())
                                   : kernels::Range{0, all_workers_};
  first_worker_ = own.begin;
  for (Index number = own.begin; number < own.end; ++number) add_worker(root, number);

  if (mode_ == Mode::local_sum) {
    fetches_.insert(fetches_.end(), shard_gradients.begin(), shard_gradients.end());
    build_local_sum(config.graph, parameters);
  }
}

GradientWorkers::Mode GradientWorkers::choose_mode(const TrainingConfig& config,
                                                   bool has_other_ranks) {
  if (has_other_ranks) return Mode::cluster_sum;
  if (config.options.async) return Mode::own_update;
  if (config.options.device.is_cpu() || config.options.workers > 1) return Mode::local_sum;
  // A single worker on a GPU applies its own gradients, so that they stay on the GPU. It cannot if
  // `Objective::updates` change a parameter too, since its run would then update that one twice.
  const bool updates_a_parameter =
      std::ranges::any_of(variables_changed_by(config.objective.updates),
                          [](const Variable& variable) { return node_of(variable).trainable; });
  return updates_a_parameter ? Mode::local_sum : Mode::own_update;
}

void GradientWorkers::add_worker(const Supervisor& root, std::int64_t number) {
  const std::string name = gradient_worker_name(number);
  if (options_.async && !workers_.empty()) {
    // Asynchronous workers share one pair of queues, so whichever is free takes the next shard.
    workers_.push_back({workers_.front().shards, workers_.front().results});
  } else {
    const std::int64_t capacity = options_.async ? async_shards_per_worker * options_.workers : 1;
    workers_.push_back({Queue(root, {.capacity = capacity, .name = name + "-rows"}),
                        Queue(root, {.capacity = capacity, .name = name + "-results"})});
  }
  if (logs_) workers_.back().log = logs_->run("workers/" + name);
}

void GradientWorkers::build_local_sum(const Graph& graph, const std::vector<Variable>& parameters) {
  for (int number = 0; number < all_workers_; ++number) {
    const Graph scope = graph.scope("optimizer/sum/" + gradient_worker_name(number));
    std::vector<Value>& inputs = gradient_inputs_.emplace_back();
    for (const Variable& parameter : parameters)
      inputs.push_back(scope.input(parameter.name(), parameter.dtype(), parameter.shape()));
  }
  local_update(workers_.size());  // The usual update is built now, so the logged graph shows it.
}

// The shards' weighted losses are added up as one more gradient, which gives the batch's loss.
void GradientWorkers::build_cluster_sum(const Supervisor& root, const Graph& graph,
                                        std::vector<Value> gradients) {
  std::vector<TensorType> types;
  for (const Variable& parameter : graph.trainable_variables()) types.push_back(parameter.type());
  gradients.push_back(objective_.loss * shard_weight_);
  types.push_back(shard_weight_.type());
  reducer_.emplace(ranks_->nested("gradients"), graph.scope("optimizer/sum"), gradients,
                   std::move(types),
                   GradientReducerOptions{.purpose = "gradients", .adder_parent = root});
  std::vector<Value> totals = reducer_->totals();
  const Value batch_loss = totals.back();
  totals.pop_back();
  cluster_update_ = {batch_loss, clip_and_apply(std::move(totals))};
  updated_on_chief_ = variables_changed_by(objective_.updates);
}

Value GradientWorkers::clip_and_apply(std::vector<Value> gradients) const {
  if (options_.max_gradient_norm)
    gradients = optim::clip_by_global_norm(gradients, *options_.max_gradient_norm);
  return optimizer_.apply(gradients);
}

const Value& GradientWorkers::local_update(std::size_t shards) {
  Value& update = local_updates_[shards];
  if (update) return update;
  std::vector<Value> totals;
  for (std::size_t parameter = 0; parameter < gradient_inputs_.front().size(); ++parameter) {
    std::vector<Value> terms(shards);
    for (std::size_t i = 0; i < shards; ++i) terms[i] = gradient_inputs_[i][parameter];
    totals.push_back(sum_in_pairs(terms));
  }
  return update = clip_and_apply(totals);
}

// What each worker does.

Task<> GradientWorkers::start(Supervisor supervisor, std::shared_ptr<void> owner,
                              std::int64_t first_step) {
  std::int64_t number = first_worker_;
  for (WorkerState& state : workers_) {
    state.logged_step = first_step - 1;
    if (state.log) co_await state.log->async_mark_start(first_step);
    supervisor.start(gradient_worker_name(number++),
                     [this, &state, owner](const Worker&) { return run_worker(state); });
  }
}

// A worker can crash or be stopped at any `co_await`. `state` records how far it has got with its
// shard, so a restarted worker neither loses the shard nor repeats a part that was done.
Task<> GradientWorkers::run_worker(WorkerState& state) {
  while (true) {
    if (!state.shard) {
      Record packed = co_await state.shards.async_pop();
      state.shard = Shard::unpack(std::move(packed));
    }
    if (state.result.empty()) state.result = co_await compute(*state.shard);

    // The worker logs before it hands in its result, so a checkpoint is never ahead of its logs.
    const std::int64_t step = state.shard->step;
    const bool has_summaries = state.result.size() > fetches_.size();
    if (has_summaries) {
      co_await logs_->async_write(state.result.back(), step);
      state.result.pop_back();
    }
    // A worker may get no shard in some steps. It logs at its first step at or after each multiple
    // of `log_every`, so that a resumed run logs at the same steps as an unbroken one.
    if (state.log && step / options_.log_every > state.logged_step / options_.log_every) {
      co_await state.log->async_scalar("loss/worker", loss_in(state.result), step);
      state.logged_step = step;
    }
    co_await state.results.async_push(state.result);
    state.shard.reset();
    state.result.clear();
  }
}

Task<Record> GradientWorkers::compute(const Shard& shard) {
  const std::int64_t number = first_worker_ + shard.index;
  Feeds feeds = feeds_for(objective_, shard.rows, (shard.step * all_workers_) + number);
  const double share =
      static_cast<double>(count_rows(shard.rows)) / static_cast<double>(shard.all_rows);
  feeds.push_back({shard_weight_, Tensor::full(shard_weight_.type(), options_.async ? 1 : share)});

  std::vector<Value> fetches = fetches_;
  const bool is_first = number == 0;
  if (is_first && logs_ && objective_.summaries && shard.step % options_.log_every == 0)
    fetches.push_back(objective_.summaries);
  const std::size_t result_size = fetches.size();  // The rest are fetched only for their effects.
  if (is_first) fetches.insert(fetches.end(), objective_.updates.begin(), objective_.updates.end());
  if (mode_ == Mode::cluster_sum) reducer_->add_to_run(feeds, fetches, shard.index);
  while (true) {
    try {
      Record result = co_await session_.async_run(feeds, fetches);
      result.resize(result_size);
      co_return result;
    } catch (const Error& error) {
      if (error.code() != Errc::stale) throw;
    }
  }
}

// What the coordinator does.

Task<> GradientWorkers::train(Record batch, std::int64_t all_rows, std::int64_t step) {
  const std::int64_t rows = batch.empty() ? 0 : count_rows(batch);
  const std::int64_t shards = std::min(rows, std::ssize(workers_));
  if (mode_ == Mode::cluster_sum) reducer_->begin_step(shards);
  for (std::int64_t index = 0; index < shards; ++index) {
    if (shards_in_flight_ == async_shards_per_worker * workers_.size())
      co_await await_async_result();
    const auto [begin, end] = part_of_batch(rows, shards, index);
    Record packed = Shard{slice_rows(batch, begin, end), step, index, all_rows}.pack();
    co_await workers_[index].shards.async_push(std::move(packed));
    if (options_.async) ++shards_in_flight_;
  }
  if (mode_ == Mode::cluster_sum) {
    co_await finish_cluster_step(shards);
  } else if (!options_.async) {
    co_await finish_local_step(rows, shards);
  }
}

Task<> GradientWorkers::finish_local_step(std::int64_t rows, std::int64_t shards) {
  Feeds feeds;
  loss_ = 0;
  for (std::int64_t index = 0; index < shards; ++index) {
    Record result = co_await workers_[index].results.async_pop();
    loss_ += loss_in(result) * static_cast<double>(part_of_batch(rows, shards, index).size()) /
             static_cast<double>(rows);
    if (mode_ == Mode::own_update) co_return;  // The only worker has applied its gradients.
    auto gradient = std::next(result.begin());
    for (const Value& input : gradient_inputs_[index])
      feeds.push_back({input, std::move(*gradient++)});
  }
  co_await session_.async_run(std::move(feeds), local_update(shards));
}

Task<> GradientWorkers::finish_cluster_step(std::int64_t shards) {
  // The weights must not change until this rank's workers have finished with them.
  for (std::int64_t index = 0; index < shards; ++index)
    co_await workers_[index].results.async_pop();
  const Record result = co_await session_.async_run(Feeds(), cluster_update_);
  loss_ = loss_in(result);
  if (!updated_on_chief_.empty())
    co_await share_variables(*ranks_, session_.variables(), updated_on_chief_);
}

Task<> GradientWorkers::await_async_result() {
  const Record result = co_await workers_.front().results.async_pop();
  loss_ = loss_in(result);
  --shards_in_flight_;
}

Task<> GradientWorkers::wait_until_idle() {
  while (shards_in_flight_ > 0) co_await await_async_result();
}

}  // namespace troupe::detail
