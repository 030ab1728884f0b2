#include <fmt/format.h>

#include <troupe/ops.hpp>
#include <troupe/rl/ppo_loss.hpp>

#include "actors/jobs/rl/algorithms/on_policy.hpp"
#include "actors/runtime/agreement.hpp"
#include "actors/services/queues/records.hpp"
#include "actors/services/queues/shuffler.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

/// Schulman et al., "Proximal Policy Optimization Algorithms" (2017). Minibatches are made of
/// sequences of steps, which are single steps unless the model is recurrent.
class PpoAlgorithm final : public OnPolicy {
 public:
  PpoAlgorithm(const rl::AlgorithmContext& given, const rl::Ppo& ppo)
      : OnPolicy(given, traits_of(ppo, given.options.workers)), epochs_(ppo.epochs) {
    const rl::AgentOptions& options = given.options;
    const Index steps = options.rollout_steps;
    environments_ = options.workers * options.environments;
    require(ppo.epochs >= 1 && std::min(ppo.minibatch, steps * environments_) >= 2,
            "at least 1 epoch, and minibatches of at least 2 rows");
    require(ppo.sequence_steps >= 1, "sequences of at least 1 step");
    length_ = model.state ? std::min(ppo.sequence_steps, steps) : 1;
    // If the length does not divide a rollout, its last sequence overlaps the one before.
    for (Index time = 0; time < steps; time += length_) {
      for (Index i = 0; i < environments_; ++i)
        starts_.push_back((std::min(time, steps - length_) * environments_) + i);
    }
    minibatches_ =
        std::clamp<Index>(std::ssize(starts_) * length_ / ppo.minibatch, 1, std::ssize(starts_));

    // When an update begins, the learner still has the weights that collected the rollouts. So it
    // computes the old log-probabilities and values itself, and the workers need not record them.
    const auto input = [&](const char* name) { return given.scope.input(name, f32, {any_dim}); };
    const rl::PpoBatch batch{
        .actions = actions_,
        .old_log_prob = input("old_log_prob"),
        .old_value = old_values_ = input("old_value"),
        .targets = {.advantage = input("advantage"), .value = input("target")}};
    final_values_ = input("final_values");
    old_outputs_ = {model.policy.log_prob(actions_), model.value};
    const rl::Outcomes old = outcomes(old_values_, final_values_);
    const rl::Targets targets = rl::gae(old, {options.gamma, options.lambda});
    targets_ = {reshape(targets.advantage, {any_dim}), reshape(targets.value, {any_dim}), ended(),
                explained_variance(old.value, targets.value)};

    const Value resets = given.scope.input("resets", boolean, {any_dim});
    buffer_inputs_ = {batch.actions,           batch.old_log_prob,  batch.old_value,
                      batch.targets.advantage, batch.targets.value, resets};
    const rl::PpoLoss loss = rl::ppo_loss(model.policy, model.value, batch,
                                          {.clip = ppo.clip,
                                           .value_clip = ppo.value_clip,
                                           .value_weight = options.value_weight,
                                           .entropy_weight = options.entropy_weight,
                                           .normalize_advantages = ppo.normalize_advantages});
    const std::array names{"policy", "value", "entropy", "approx_kl", "clip_fraction"};
    const std::vector<Value> terms = rl::unroll(
        {loss.policy, loss.value, loss.entropy, loss.approx_kl, loss.clip_fraction, loss.total},
        model, reshape(resets, {length_, any_dim}));
    for (std::size_t i = 0; i < names.size(); ++i) losses_.add(names.at(i), terms[i]);
    update_ = {optimizer_.apply(gradients_of(terms.back()))};
  }

  Task<rl::Losses> learn(const rl::RolloutBatch& batch, const rl::AgentStatus& status) override {
    const Tensor states = batch.states();
    Record buffer = co_await fill_buffer(batch, states);
    if (buffer.empty()) co_return status.losses;
    rl::Losses losses{{"loss/explained_variance", as_number(buffer.back())}};
    buffer.pop_back();

    Shuffler shuffler({~context.options.seed, static_cast<std::uint64_t>(status.version)});
    Feeds feeds;
    for (int epoch = 1; epoch <= epochs_; ++epoch) {
      std::vector<Index> unused = starts_;
      for (Index minibatch = 0; minibatch < minibatches_; ++minibatch) {
        // A single minibatch needs no shuffle, and is the same in each epoch.
        if (minibatches_ > 1) {
          std::vector<Index> drawn(
              kernels::share(std::ssize(starts_), minibatches_, minibatch).size());
          for (Index& start : drawn) start = shuffler.take_from(unused);
          feeds = feeds_of(batch, buffer, states, std::move(drawn));
        } else if (epoch == 1) {
          feeds = feeds_of(batch, buffer, states, starts_);
        }
        // Only the last minibatch's losses are logged, so the others do not compute them. A
        // stop makes this one the last, so that its losses show whether the weights are sound.
        if ((epoch < epochs_ || minibatch + 1 < minibatches_) && !context.stop.stop_requested()) {
          co_await context.session.async_run(std::cref(feeds), std::cref(update_));
          continue;
        }
        const std::vector<Value> fetches = losses_.followed_by(update_);
        const Record results = co_await context.session.async_run(feeds, fetches);
        losses_.read(results, losses);
        co_return losses;
      }
    }
    co_return losses;
  }

 private:
  static Traits traits_of(const rl::Ppo& ppo, int workers) {
    return {.name = "PPO",
            .settings = {{"epochs", fmt::to_string(ppo.epochs)},
                         {"minibatch", fmt::to_string(ppo.minibatch)},
                         {"clip", fmt::to_string(ppo.clip)},
                         {"value_clip", text_of(ppo.value_clip)},
                         {"normalize_advantages", fmt::to_string(ppo.normalize_advantages)},
                         {"sequence_steps", fmt::to_string(ppo.sequence_steps)}},
            .batch = workers,
            .is_synchronous = true};
  }

  /// A tensor for each of `buffer_inputs_`, with a row for each step, and then the explained
  /// variance. It is empty if a stop is requested meanwhile.
  Task<Record> fill_buffer(const rl::RolloutBatch& batch, const Tensor& states) const {
    const Session& session = context.session;
    const Tensor actions = batch.column(&rl::Trajectory::actions);
    Record log_probs;
    Record values;
    Record final_values;
    for (Index begin = 0, end = 0; begin < batch.rows(); begin = end) {
      if (context.stop.stop_requested()) co_return Record();
      const bool has_steps = begin < batch.steps();
      end = std::min(begin + batch.chunk_rows(), has_steps ? batch.steps() : batch.rows());
      Feeds feeds;
      feed_model(batch.observations(begin, end), states ? states.rows(begin, end) : states, feeds);
      if (!has_steps) {
        final_values.push_back(co_await session.async_run(std::move(feeds), model.value));
        continue;
      }
      feeds.push_back({actions_, actions.rows(begin, end)});
      const Record outputs = co_await session.async_run(std::move(feeds), old_outputs_);
      log_probs.push_back(outputs[0]);
      values.push_back(outputs[1]);
    }
    const Tensor all_values = concat_rows(values);
    Feeds feeds{{old_values_, all_values}, {final_values_, concat_rows(final_values)}};
    feed_columns(batch, feeds);
    Record buffer = co_await session.async_run(std::move(feeds), targets_);
    buffer.insert(buffer.begin(), {actions, concat_rows(log_probs), all_values});
    co_return buffer;
  }

  /// The minibatch of the sequences that start at `rows`.
  Feeds feeds_of(const rl::RolloutBatch& batch, const Record& buffer, const Tensor& states,
                 std::vector<Index> rows) const {
    const Tensor first_states = states ? gather_rows({states}, rows, nullptr)[0] : states;
    const std::size_t sequences = rows.size();
    rows.resize(sequences * length_);
    for (std::size_t i = sequences; i < rows.size(); ++i)
      rows[i] = rows[i - sequences] + environments_;
    Feeds feeds;
    feed_model(batch.observations(rows), first_states, feeds);
    Record columns = gather_rows(buffer, rows, nullptr);
    for (std::size_t i = 0; i < columns.size(); ++i)
      feeds.push_back({buffer_inputs_[i], std::move(columns[i])});
    return feeds;
  }

  int epochs_;
  Index environments_;         // Of all workers.
  Index length_;               // Of a sequence.
  std::vector<Index> starts_;  // The first row of each sequence.
  Index minibatches_;
  std::vector<Value> old_outputs_;
  Value old_values_;
  Value final_values_;
  std::vector<Value> targets_;
  std::vector<Value> buffer_inputs_;
  std::vector<Value> update_;
};

}  // namespace

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Ppo& ppo) {
  return std::make_unique<PpoAlgorithm>(context, ppo);
}

}  // namespace troupe::detail
