#include <troupe/ops.hpp>

#include "actors/jobs/rl/algorithms/actor_critic.hpp"

namespace troupe::detail {
namespace {

class ImpalaAlgorithm final : public ActorCritic {
 public:
  ImpalaAlgorithm(const AgentConfig& config, const rl::Impala& impala)
      : ActorCritic(config, {.batch = impala.batch.value_or(default_batch(config.options.workers)),
                             .needs_log_prob = true}),
        impala_(impala),
        behavior_log_prob_(config.scope.input("behavior_log_prob", f32, {any_dim})) {
    const rl::Targets targets = rl::vtrace(outcomes_, log_prob_ - by_time(behavior_log_prob_),
                                           {.gamma = config.options.gamma,
                                            .lambda = config.options.lambda,
                                            .rho_bar = impala.rho_bar,
                                            .c_bar = impala.c_bar,
                                            .pg_rho_bar = impala.rho_bar});
    const Value update = optimizer_.apply(gradients_for(targets));
    losses_and_update_ = losses_.followed_by({update});
  }

  std::string describe() const override {
    return fmt::format("IMPALA({}, {}, {})", text_of(impala_.batch), impala_.rho_bar,
                       impala_.c_bar);
  }

  Task<Losses> learn(std::vector<Record> batch, std::int64_t /*version*/) const override {
    const Record rows = as_rows(batch);
    Feeds feeds = co_await feed_rows(config_.session, rows, Feeds());
    feeds.push_back({behavior_log_prob_, rows[log_prob]});
    const Record results = co_await config_.session.async_run(std::move(feeds), losses_and_update_);
    co_await run_model_updates(rows[observations]);
    co_return losses_.read(results);
  }

 private:
  static int default_batch(int workers) { return std::max(std::min(workers, 4), workers / 4); }

  rl::Impala impala_;
  Value behavior_log_prob_;  // Of each action, under the older policy that chose it.
  std::vector<Value> losses_and_update_;
};

}  // namespace

std::unique_ptr<BaseAlgorithm> make_algorithm(const AgentConfig& config, const rl::Impala& impala) {
  return std::make_unique<ImpalaAlgorithm>(config, impala);
}

}  // namespace troupe::detail
