#include <troupe/rl/off_policy.hpp>

#include <fmt/format.h>

#include <troupe/init.hpp>
#include <troupe/memory_budget.hpp>
#include <troupe/ops.hpp>

#include "actors/jobs/rl/spaces.hpp"
#include "actors/jobs/rl/transition_buffer.hpp"
#include "engine/rl/checks.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

BaseAlgorithm::Traits off_policy_traits(const ReplayOptions& replay, std::string name,
                                        Metadata settings) {
  settings.insert({{"capacity", fmt::to_string(replay.capacity)},
                   {"minibatch", fmt::to_string(replay.minibatch)},
                   {"learning_starts", fmt::to_string(replay.learning_starts)},
                   {"updates_per_step", fmt::to_string(replay.updates_per_step)},
                   {"n_steps", fmt::to_string(replay.n_steps)}});
  return {.name = std::move(name), .settings = std::move(settings), .is_off_policy = true};
}

OffPolicyAlgorithm::Transitions transition_inputs(const AlgorithmContext& context) {
  const auto input = [&](const char* name, const TensorType& type) {
    return context.scope.input(name, type.dtype, type.shape);
  };
  const Model& model = context.model;
  return {.actions = model.actions
                         ? model.actions
                         : input("actions", actions_type(context.environment.actions, any_dim)),
          .rewards = input("rewards", {f32, {any_dim}}),
          .discounts = input("discounts", {f32, {any_dim}}),
          .next_observations = input("next_observations", model.observations.type())};
}

}  // namespace

TargetNetwork::TargetNetwork(const Graph& scope, const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) {
    targets_.push_back(
        scope.variable(variable.name(), variable.type(), init::constant(0), {.trainable = false}));
    copies_.push_back({variable, targets_.back()});
  }
}

Value TargetNetwork::follow(double tau) const {
  require_fraction("tau", tau);
  std::vector<Assignment> moves;
  moves.reserve(targets_.size());
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    const auto& [online, target] = copies_[i];
    moves.push_back({targets_[i], tau == 1 ? online : target + tau * (online - target)});
  }
  return assign(moves);
}

OffPolicyAlgorithm::OffPolicyAlgorithm(const AlgorithmContext& given, const ReplayOptions& replay,
                                       std::string name, Metadata settings)
    : BaseAlgorithm(given, off_policy_traits(replay, std::move(name), std::move(settings))),
      transitions(transition_inputs(given)),
      options_(replay),
      number_(given.scope.input("update", i64, {})) {
  const AgentOptions& agent = given.options;
  require(replay.minibatch >= 1 && replay.n_steps >= 1, "a minibatch and n_steps of at least 1");
  require(replay.n_steps <= agent.rollout_steps, "rollouts of at least n_steps steps");
  require(replay.learning_starts >= 0, "a learning_starts that is not negative");
  require(replay.updates_per_step > 0 && replay.updates_per_step <= 1e6,
          "updates_per_step above 0, and at most a million");
  // A rollout has at most as many final observations as steps.
  const Index rollout = 2 * agent.environments * agent.rollout_steps;
  require(replay.capacity >= rollout,
          fmt::format("a replay capacity of at least {}, to hold a rollout", rollout));
  replay_ = std::make_unique<TransitionBuffer>(given.environment, replay.capacity);
  const Index rows = std::min(replay.capacity, agent.max_steps);
  const MemoryBudget budget = memory_budget();
  if (rows > budget.bytes / replay_->row_bytes()) {
    fail(Errc::out_of_memory,
         "a replay buffer of {} rows of {} bytes cannot fit in the {} bytes that the {} allows",
         rows, replay_->row_bytes(), budget.bytes, budget.source);
  }
}

OffPolicyAlgorithm::~OffPolicyAlgorithm() = default;

Value OffPolicyAlgorithm::at_next(const Value& value) const {
  return substitute(value, {{model.observations, transitions.next_observations}});
}

RandomKey OffPolicyAlgorithm::new_key() {
  return {context.options.seed + (++keys_ * 0xD1B54A32D192ED03U), number_};
}

TargetNetwork OffPolicyAlgorithm::target_of(const std::vector<Variable>& variables) {
  TargetNetwork target(context.scope.scope("target"), variables);
  first_copies_.push_back(target.follow());
  return target;
}

void OffPolicyAlgorithm::add_update(std::vector<Value> changes,
                                    const std::vector<NamedValue>& losses, std::int64_t every) {
  require(every >= 1, "at least 1 update between those that it makes now and then");
  Run& run = runs_.emplace_back(Run{.changes = std::move(changes), .every = every});
  for (const NamedValue& loss : losses) run.losses.add(loss.name, loss.value);
  run.losses_and_changes = run.losses.followed_by(run.changes);
}

Task<> OffPolicyAlgorithm::update(Feeds minibatch, bool logs, Losses& losses) {
  const Session& session = context.session;
  if (updates_ == 0 && !first_copies_.empty()) co_await session.async_run(Feeds(), first_copies_);
  minibatch.push_back({number_, scalar(++updates_)});
  for (const Run& run : runs_) {
    if (updates_ % run.every != 0) continue;
    // A run that is skipped in some updates always logs, or it might never be seen.
    const bool is_logged = logs || run.every > 1;
    const std::vector<Value>& fetches = is_logged ? run.losses_and_changes : run.changes;
    const Record results = co_await session.async_run(std::cref(minibatch), std::cref(fetches));
    if (is_logged) run.losses.read(results, losses);
  }
}

Task<Losses> OffPolicyAlgorithm::learn(const RolloutBatch& batch, const AgentStatus& /*status*/) {
  for (const Trajectory& trajectory : batch.trajectories()) replay_->add(trajectory);
  stored_steps_ += batch.steps();
  const Index counted =
      std::clamp<Index>(stored_steps_ - options_.learning_starts, 0, batch.steps());
  owed_updates_ += options_.updates_per_step * static_cast<double>(counted);
  // What a stop leaves owed is saved, and is made up for when the run resumes.
  for (bool is_last = owed_updates_ < 1; !is_last;) {
    const kernels::RandomStream stream{~context.options.seed, static_cast<std::uint64_t>(updates_)};
    TransitionBuffer::Minibatch drawn =
        replay_->sample(options_.minibatch, options_.n_steps, context.options.gamma, stream);
    Feeds feeds{{model.observations, std::move(drawn.observations)},
                {transitions.actions, std::move(drawn.actions)},
                {transitions.rewards, std::move(drawn.rewards)},
                {transitions.discounts, std::move(drawn.discounts)},
                {transitions.next_observations, std::move(drawn.next_observations)}};
    is_last = --owed_updates_ < 1 || context.stop.stop_requested();
    co_await update(std::move(feeds), is_last, losses_);
  }
  co_return losses_;
}

NamedTensors OffPolicyAlgorithm::save() const {
  NamedTensors saved = replay_->save();
  saved.insert({{"updates", scalar(updates_)},
                {"stored_steps", scalar(stored_steps_)},
                {"owed_updates", scalar(owed_updates_)}});
  return saved;
}

void OffPolicyAlgorithm::restore(NamedTensors&& saved) {
  if (saved.empty()) return;
  NamedTensors own = std::move(saved);
  replay_->restore(own);
  const auto count = [&](const char* name) {
    if (!own.contains(name)) fail(Errc::bad_format, "the checkpoint lacks its \"{}\"", name);
    return own.at(name);
  };
  updates_ = count("updates").item<Index>();
  stored_steps_ = count("stored_steps").item<Index>();
  owed_updates_ = count("owed_updates").item<double>();
}

}  // namespace troupe::rl
