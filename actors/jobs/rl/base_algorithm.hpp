#pragma once

#include <troupe/rl/collector.hpp>
#include <troupe/rl/targets.hpp>
#include <troupe/rl/weight_publisher.hpp>

#include "actors/jobs/rl/agent_config.hpp"

namespace troupe::detail {

using Losses = std::map<std::string, double>;

/// What differs between the algorithms: what a worker makes of its rollout, and what the learner
/// makes of that.
class Method {
 public:
  struct Traits {
    int batch = 1;  ///< Rollouts in an update.
    bool is_synchronous = false;
    bool needs_log_prob = false;  ///< As the trajectory's one extra.
  };

  /// Adds the losses and the optimizer to the graph. `course` must outlive it.
  static std::unique_ptr<Method> make(const Course& course);
  virtual ~Method() = default;

  const Traits& traits() const { return traits_; }
  /// For any worker. By default, the trajectory's tensors in the order of `Column`.
  virtual Task<Record> prepare(const rl::Trajectory& trajectory, const rl::Weights& weights) const;
  /// For the learner: moves the weights on from `version`.
  virtual Task<Losses> learn(std::vector<Record> batch, std::int64_t version) const = 0;

 protected:
  enum Column : std::uint8_t {
    observations,
    actions,
    rewards,
    next_observations,
    terminated,
    truncated,
    log_prob
  };

  /// Values to fetch, and the tags of the first of them.
  struct Report {
    void add(std::string tag, Value value);
    Losses read(const Record& fetched) const;

    std::vector<std::string> tags;
    std::vector<Value> fetches;
  };

  Method(const Course& course, Traits traits);

  /// Prepared trajectories side by side, as rows with time first.
  static Record as_rows(std::span<const Record> batch);
  /// `feeds`, and then those for `actions_` and `outcomes_`.
  Task<Feeds> feed_rows(const Session& session, const Record& rows, Feeds feeds) const;
  /// A value with one number for each row, as a column for each environment.
  Value by_time(const Value& rows) const;
  /// The clipped gradients of `loss`. Their norm is added to `report`.
  std::vector<Value> gradients_of(const Value& loss, Report& report) const;
  /// Runs `Model::updates`.
  Task<> run_model_updates(Tensor observation_rows) const;

  const Course& course_;
  std::vector<Variable> parameters_;
  optim::Optimizer optimizer_;
  Value actions_;
  rl::Outcomes outcomes_;

 private:
  Traits traits_;
  std::map<Column, Value> inputs_;  // For `next_observations`, their values.
};

std::unique_ptr<Method> make_method(const Course& course, const rl::Ppo& options);
std::unique_ptr<Method> make_method(const Course& course, const rl::Impala& options);
std::unique_ptr<Method> make_method(const Course& course, const rl::A3c& options);

}  // namespace troupe::detail
