#include <numeric>

#include <troupe/ops.hpp>
#include <troupe/rl/ppo_loss.hpp>

#include "actors/jobs/rl/base_algorithm.hpp"
#include "actors/services/queues/records.hpp"
#include "actors/services/queues/shuffler.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

class PpoAlgorithm final : public BaseAlgorithm {
 public:
  PpoAlgorithm(const AgentConfig& config, const rl::Ppo& ppo)
      : BaseAlgorithm(config, {.batch = config.options.workers, .is_synchronous = true}),
        ppo_(ppo) {
    const rl::AgentOptions& options = config.options;
    const Index rows = options.workers * options.environments * options.rollout_steps;
    if (ppo.epochs < 1 || std::min(ppo.minibatch, rows) < 2)
      fail(Errc::invalid_argument,
           "PPO needs at least 1 epoch, and minibatches of at least 2 rows");
    minibatches_ = std::max<Index>(1, rows / ppo.minibatch);

    // When an update begins, the learner still has the weights that collected the rollouts. So it
    // computes the old log-probabilities and values itself, and the workers need not record them.
    const rl::Model& model = config.model;
    const rl::Targets targets = rl::gae(outcomes_, {options.gamma, options.lambda});
    computed_columns_ = {model.policy.log_prob(actions_), model.value,
                         reshape(targets.advantage, {any_dim}), reshape(targets.value, {any_dim})};

    const auto input = [&](const char* name) { return config.scope.input(name, f32, {any_dim}); };
    const rl::PpoBatch batch{
        .actions = actions_,
        .old_log_prob = input("old_log_prob"),
        .old_value = input("old_value"),
        .targets = {.advantage = input("advantage"), .value = input("target")}};
    buffer_inputs_ = {model.observations, batch.actions,           batch.old_log_prob,
                      batch.old_value,    batch.targets.advantage, batch.targets.value};

    const rl::PpoLoss loss = rl::ppo_loss(model.policy, model.value, batch,
                                          {.clip = ppo.clip,
                                           .value_clip = ppo.value_clip,
                                           .value_weight = options.value_weight,
                                           .entropy_weight = options.entropy_weight,
                                           .normalize_advantages = ppo.normalize_advantages});
    losses_.add("policy", loss.policy);
    losses_.add("value", loss.value);
    losses_.add("entropy", loss.entropy);
    losses_.add("approx_kl", loss.approx_kl);
    losses_.add("clip_fraction", loss.clip_fraction);
    update_ = optimizer_.apply(clipped_gradients(loss.total));
    losses_and_update_ = losses_.followed_by({update_});
  }

  std::string describe() const override {
    return fmt::format("PPO({}, {}, {}, {}, {})", ppo_.epochs, ppo_.minibatch, ppo_.clip,
                       text_of(ppo_.value_clip), ppo_.normalize_advantages);
  }

  Task<Losses> learn(std::vector<Record> batch, std::int64_t version) const override {
    const Record rows = as_rows(batch);
    batch.clear();
    Feeds feeds = co_await feed_rows(config_.session, rows, Feeds());
    Record buffer = co_await config_.session.async_run(std::move(feeds), computed_columns_);
    buffer.insert(buffer.begin(), {rows[observations], rows[actions]});

    Shuffler shuffler({~config_.options.seed, static_cast<std::uint64_t>(version)});
    const Index count = count_rows(buffer);
    const bool is_split = minibatches_ > 1;  // A single minibatch needs no shuffle and no copy.
    Record last_results;
    for (int epoch = 1; epoch <= ppo_.epochs; ++epoch) {
      std::vector<Index> unused(is_split ? count : 0);
      std::iota(unused.begin(), unused.end(), 0);
      for (Index minibatch = 0; minibatch < minibatches_; ++minibatch) {
        std::vector<Index> drawn(is_split ? kernels::share(count, minibatches_, minibatch).size()
                                          : 0);
        for (Index& row : drawn) row = shuffler.take_from(unused);
        feeds = feeds_of(is_split ? gather_rows(buffer, drawn, nullptr) : buffer);
        // Only the last minibatch's losses are logged, so the others do not compute them.
        if (epoch == ppo_.epochs && minibatch + 1 == minibatches_) {
          last_results = co_await config_.session.async_run(std::move(feeds), losses_and_update_);
        } else {
          co_await config_.session.async_run(std::move(feeds), update_);
        }
      }
    }
    co_await run_model_updates(rows[observations]);
    co_return losses_.read(last_results);
  }

 private:
  Feeds feeds_of(const Record& minibatch) const {
    Feeds feeds;
    for (std::size_t i = 0; i < minibatch.size(); ++i)
      feeds.push_back({buffer_inputs_[i], minibatch[i]});
    return feeds;
  }

  rl::Ppo ppo_;
  Index minibatches_;
  // Minibatches are drawn from a rollout buffer, whose columns are the observations, the actions
  // and then `computed_columns_`. The loss has an input for each column.
  std::vector<Value> computed_columns_;
  std::vector<Value> buffer_inputs_;
  Value update_;
  std::vector<Value> losses_and_update_;
};

}  // namespace

std::unique_ptr<BaseAlgorithm> make_algorithm(const AgentConfig& config, const rl::Ppo& ppo) {
  return std::make_unique<PpoAlgorithm>(config, ppo);
}

}  // namespace troupe::detail
