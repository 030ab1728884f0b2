#include <troupe/ops.hpp>

#include "actors/jobs/rl/base_algorithm.hpp"
#include "engine/tensor/shapes.hpp"

// IMPALA and A3C, which differ in their targets and in who computes the gradient.
namespace troupe::detail {
namespace {

class ActorCritic : public Method {
 protected:
  using Method::Method;

  /// The gradients of the plain policy-gradient loss. Its parts are added to `report_`.
  std::vector<Value> gradients_for(const rl::Targets& targets) {
    const Value policy = -mean(log_prob_ * targets.advantage);
    const Value value = mse_loss(outcomes_.value, targets.value);
    const Value entropy = mean(course_.model.policy.entropy());
    report_.add("policy", policy);
    report_.add("value", value);
    report_.add("entropy", entropy);
    const rl::AgentOptions& options = course_.options;
    return gradients_of(policy + options.value_weight * value - options.entropy_weight * entropy,
                        report_);
  }

  Value log_prob_ = by_time(course_.model.policy.log_prob(actions_));
  Report report_;
};

class ImpalaMethod final : public ActorCritic {
 public:
  ImpalaMethod(const Course& course, const rl::Impala& impala)
      : ActorCritic(course, {.batch = impala.batch.value_or(std::max(
                                 std::min(course.options.workers, 4), course.options.workers / 4)),
                             .needs_log_prob = true}),
        played_(course.scope.input("played_log_prob", f32, {any_dim})) {
    const rl::Targets targets = rl::vtrace(outcomes_, log_prob_ - by_time(played_),
                                           {course.options.gamma, course.options.lambda,
                                            impala.rho_bar, impala.c_bar, impala.rho_bar});
    const Value update = optimizer_.apply(gradients_for(targets));
    report_.fetches.push_back(update);
  }

  Task<Losses> learn(std::vector<Record> batch, std::int64_t /*version*/) const override {
    const Record rows = as_rows(batch);
    Feeds feeds = co_await feed_rows(course_.session, rows, Feeds());
    feeds.push_back({played_, rows[log_prob]});
    const Record reported = co_await course_.session.async_run(std::move(feeds), report_.fetches);
    co_await run_model_updates(rows[observations]);
    co_return report_.read(reported);
  }

 private:
  Value played_;
};

/// A worker sends its losses, its gradients, and then its observations.
class A3cMethod final : public ActorCritic {
 public:
  A3cMethod(const Course& course, const rl::A3c& a3c)
      : ActorCritic(course, {.batch = a3c.batch.value_or((course.options.workers + 15) / 16)}) {
    const rl::Targets targets = rl::gae(outcomes_, {course.options.gamma, course.options.lambda});
    for (const Value& gradient : gradients_for(targets)) report_.fetches.push_back(gradient);
    read_ = course.variables_behind(report_.fetches);
    const Graph scope = course.scope.scope("gradient");
    std::vector<Value> means;
    for (const Variable& parameter : parameters_) {
      arriving_.push_back(scope.input(parameter.name(), parameter.dtype(),
                                      with_rows(traits().batch, parameter.shape())));
      means.push_back(mean(arriving_.back(), 0));
    }
    update_ = optimizer_.apply(means);
  }

  Task<Record> prepare(const rl::Trajectory& trajectory,
                       const rl::Weights& weights) const override {
    const Record columns = co_await Method::prepare(trajectory, weights);
    const Record rows = as_rows(std::span(&columns, 1));
    Feeds feeds = weights.feeds(read_);
    feeds = co_await feed_rows(course_.workers_session, rows, std::move(feeds));
    Record result = co_await course_.workers_session.async_run(std::move(feeds), report_.fetches);
    result.push_back(rows[observations]);
    co_return result;
  }

  Task<Losses> learn(std::vector<Record> batch, std::int64_t /*version*/) const override {
    const Record result = stack_records(batch);
    Feeds feeds;
    for (std::size_t i = 0; i < arriving_.size(); ++i)
      feeds.push_back({arriving_[i], result[report_.tags.size() + i]});
    co_await course_.session.async_run(std::move(feeds), update_);
    Tensor rows = as_rows(std::vector<Record>{{result.back()}})[0];
    co_await run_model_updates(std::move(rows));
    co_return report_.read(batch.back());
  }

 private:
  std::vector<Variable> read_;
  std::vector<Value> arriving_;
  Value update_;
};

}  // namespace

std::unique_ptr<Method> make_method(const Course& course, const rl::Impala& options) {
  return std::make_unique<ImpalaMethod>(course, options);
}

std::unique_ptr<Method> make_method(const Course& course, const rl::A3c& options) {
  return std::make_unique<A3cMethod>(course, options);
}

}  // namespace troupe::detail
