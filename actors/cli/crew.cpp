#include "crew.hpp"

namespace troupe::cli {
namespace {

constexpr std::int64_t steps_between_logs = 50;

// The parts of a shard.
enum Field : std::uint8_t { features, labels, weight, step_number };

SessionOptions session_options(Runtime& runtime, int workers) {
  // With every worker busy, about `workers` commits pass during a run. One far later is redone.
  return {.variables = VariableStore(runtime, {.max_staleness = 4 * std::int64_t{workers}})};
}

}  // namespace

Crew::Crew(Runtime& runtime, const Graph& graph, const Classifier& classifier, int workers,
           bool async)
    : session_(runtime, graph, session_options(runtime, workers)),
      classifier_(classifier),
      async_(async),
      weight_(graph.input("loss/weight", f32, {})) {
  const Graph scope = graph.scope("loss");
  const Value loss = cross_entropy(scope.enter(classifier.logits), scope.enter(classifier.labels),
                                   Reduction::sum) *
                     weight_;
  const std::vector<Variable> parameters = graph.trainable_variables();
  const optim::Optimizer optimizer(graph.scope("adam"), parameters, optim::Adam{.rate = 1e-3});
  if (async) {
    fetches_ = {loss, optimizer.minimize(loss)};
    const Desk shared{Queue(runtime, {.capacity = 2 * static_cast<std::size_t>(workers)}),
                      Queue(runtime, {.capacity = 2 * static_cast<std::size_t>(workers)})};
    desks_.assign(workers, shared);
    return;
  }

  fetches_ = gradients(loss, parameters);
  fetches_.insert(fetches_.begin(), loss);
  std::vector<Value> totals(parameters.size());
  for (int worker = 0; worker < workers; ++worker) {
    const Graph inputs = graph.scope("average/w" + std::to_string(worker));
    std::vector<Value>& partials = partials_.emplace_back();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      partials.push_back(inputs.input(parameters[i].name(), f32, parameters[i].shape()));
      totals[i] = worker == 0 ? partials[i] : totals[i] + partials[i];
    }
    desks_.push_back({Queue(runtime, {.capacity = 1}), Queue(runtime, {.capacity = 1})});
  }
  update_ = optimizer.apply(totals);
}

void Crew::mark_start(const SummaryWriter& logs, std::int64_t first_step) const {
  for (std::size_t i = 0; i < desks_.size(); ++i)
    logs.run("workers/w" + std::to_string(i)).mark_start(first_step);
}

void Crew::start(const Supervisor& team, const SummaryWriter& logs) {
  for (std::size_t i = 0; i < desks_.size(); ++i) {
    const std::string name = "w" + std::to_string(i);
    const SummaryWriter log = logs.run("workers/" + name);
    team.start(name, [this, i, log](const Worker&) { return work(desks_[i], log); });
  }
}

Task<> Crew::work(Desk& desk, SummaryWriter log) {
  while (true) {
    if (desk.shard.empty()) desk.shard = co_await desk.inbox.async_pop();
    const Record shard = desk.shard;
    Feeds feeds{{classifier_.features, shard[features]},
                {classifier_.labels, shard[labels]},
                {weight_, shard[weight]}};
    Record result = co_await compute(std::move(feeds));
    const float total = result[0].item<float>() / shard[weight].item<float>();
    co_await desk.outbox.async_push(std::move(result));
    desk.shard.clear();

    const auto step = shard[step_number].item<std::int64_t>();
    if (step >= desk.logged_step + steps_between_logs && shard[labels].size() > 0) {
      desk.logged_step = step;
      co_await log.async_scalar("loss/worker", total / static_cast<double>(shard[labels].size()),
                                step);
    }
  }
}

Task<Record> Crew::compute(Feeds feeds) {
  while (true) {
    try {
      co_return co_await session_.async_run(feeds, fetches_);
    } catch (const Error& error) {
      if (error.code() != Errc::stale) throw;
    }
  }
}

Task<> Crew::train(Record batch, std::int64_t step) {
  const std::int64_t rows = batch[labels].size();
  const auto workers = std::ssize(desks_);
  for (std::int64_t i = 0; i < workers; ++i) {
    const std::int64_t begin = rows * i / workers;
    const std::int64_t end = rows * (i + 1) / workers;
    if (async_ && begin == end) continue;
    if (outstanding_ == 2 * desks_.size()) co_await collect_one();
    Record shard{batch[features].rows(begin, end), batch[labels].rows(begin, end),
                 scalar(1 / static_cast<float>(async_ ? end - begin : rows)), scalar(step)};
    co_await desks_[i].inbox.async_push(std::move(shard));
    if (async_) ++outstanding_;
  }
  if (async_) co_return;

  Feeds feeds;
  loss_ = 0;
  for (std::size_t worker = 0; worker < desks_.size(); ++worker) {
    Record result = co_await desks_[worker].outbox.async_pop();
    loss_ += result[0].item<float>();
    for (std::size_t i = 1; i < result.size(); ++i)
      feeds.push_back({partials_[worker][i - 1], std::move(result[i])});
  }
  co_await session_.async_run(std::move(feeds), update_);
}

Task<> Crew::collect_one() {
  const Record result = co_await desks_[0].outbox.async_pop();
  loss_ = result[0].item<float>();
  --outstanding_;
}

Task<> Crew::settle() {
  while (outstanding_ > 0) co_await collect_one();
}

}  // namespace troupe::cli
