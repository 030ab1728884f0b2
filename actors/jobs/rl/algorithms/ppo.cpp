#include <numeric>

#include <troupe/ops.hpp>
#include <troupe/rl/ppo_loss.hpp>

#include "actors/jobs/rl/base_algorithm.hpp"
#include "actors/services/queues/records.hpp"
#include "actors/services/queues/shuffler.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

class PpoMethod final : public Method {
 public:
  PpoMethod(const Course& course, const rl::Ppo& ppo)
      : Method(course, {.batch = course.options.workers, .is_synchronous = true}),
        epochs_(ppo.epochs) {
    const rl::AgentOptions& options = course.options;
    const Index rows = options.workers * options.environments * options.rollout_steps;
    if (ppo.epochs < 1 || std::min(ppo.minibatch, rows) < 2)
      fail(Errc::invalid_argument,
           "PPO needs at least 1 epoch, and minibatches of at least 2 rows");
    minibatches_ = std::max<Index>(1, rows / ppo.minibatch);

    // The learner still has the weights that played, so workers need record nothing.
    const rl::Model& model = course.model;
    const rl::Targets targets = rl::gae(outcomes_, {options.gamma, options.lambda});
    assessment_ = {model.policy.log_prob(actions_), model.value,
                   reshape(targets.advantage, {any_dim}), reshape(targets.value, {any_dim})};
    row_inputs_ = {model.observations, actions_};
    for (const char* name : {"old_log_prob", "old_value", "advantage", "target"})
      row_inputs_.push_back(course.scope.input(name, f32, {any_dim}));

    const rl::PpoLoss loss =
        rl::ppo_loss(model.policy, model.value,
                     {actions_, row_inputs_[2], row_inputs_[3], {row_inputs_[4], row_inputs_[5]}},
                     {ppo.clip, ppo.value_clip, options.value_weight, options.entropy_weight,
                      ppo.normalize_advantages});
    report_.add("policy", loss.policy);
    report_.add("value", loss.value);
    report_.add("entropy", loss.entropy);
    report_.add("approx_kl", loss.approx_kl);
    report_.add("clip_fraction", loss.clip_fraction);
    const Value update = optimizer_.apply(gradients_of(loss.total, report_));
    report_.fetches.push_back(update);
  }

  Task<Losses> learn(std::vector<Record> batch, std::int64_t version) const override {
    const Record rows = as_rows(batch);
    batch.clear();
    Feeds feeds = co_await feed_rows(course_.session, rows, Feeds());
    Record table = co_await course_.session.async_run(std::move(feeds), assessment_);
    table.insert(table.begin(), {rows[observations], rows[actions]});

    Shuffler shuffler({~course_.options.seed, static_cast<std::uint64_t>(version)});
    const Index count = count_rows(table);
    Record reported;
    for (int epoch = 1; epoch <= epochs_; ++epoch) {
      std::vector<Index> left(minibatches_ > 1 ? count : 0);
      std::iota(left.begin(), left.end(), 0);
      for (Index part = 0; part < minibatches_; ++part) {
        std::vector<Index> drawn(left.empty() ? 0
                                              : kernels::share(count, minibatches_, part).size());
        for (Index& row : drawn) row = shuffler.take_from(left);
        feeds = feeds_of(drawn.empty() ? table : gather_rows(table, drawn, nullptr));
        if (epoch == epochs_ && part + 1 == minibatches_) {
          reported = co_await course_.session.async_run(std::move(feeds), report_.fetches);
        } else {
          co_await course_.session.async_run(std::move(feeds), report_.fetches.back());
        }
      }
    }
    co_await run_model_updates(rows[observations]);
    co_return report_.read(reported);
  }

 private:
  Feeds feeds_of(const Record& table) const {
    Feeds feeds;
    for (std::size_t i = 0; i < table.size(); ++i) feeds.push_back({row_inputs_[i], table[i]});
    return feeds;
  }

  int epochs_;
  Index minibatches_;
  std::vector<Value> assessment_;  // Of a whole batch, for the last four of `row_inputs_`.
  std::vector<Value> row_inputs_;
  Report report_;  // The update comes last.
};

}  // namespace

std::unique_ptr<Method> make_method(const Course& course, const rl::Ppo& options) {
  return std::make_unique<PpoMethod>(course, options);
}

}  // namespace troupe::detail
