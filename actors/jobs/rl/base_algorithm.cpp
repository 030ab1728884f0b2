#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/algorithm.hpp>

#include "actors/jobs/rl/agent_config.hpp"
#include "engine/graph/node.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::rl {

using namespace detail;

void LoggedLosses::add(const std::string& name, Value value) {
  tags_.push_back("loss/" + name);
  values_.push_back(std::move(value));
}

std::vector<Value> LoggedLosses::followed_by(const std::vector<Value>& others) const {
  std::vector<Value> fetches = values_;
  fetches.insert(fetches.end(), others.begin(), others.end());
  return fetches;
}

void LoggedLosses::read(std::span<const Tensor> results, Losses& losses) const {
  for (std::size_t i = 0; i < tags_.size(); ++i) losses[tags_[i]] = as_number(results[i]);
}

BaseAlgorithm::BaseAlgorithm(const AlgorithmContext& given, Traits traits)
    : context(given), traits_(std::move(traits)) {
  require(traits_.batch >= 1, "a batch of at least 1");
  require(!traits_.is_synchronous || traits_.batch <= given.options.workers,
          "a worker for each rollout of its batch, since they wait for new weights");
  require(traits_.allows_state || !model.state, "a model that is not recurrent");
}

std::vector<Value> BaseAlgorithm::act(const RandomKey& key, const Value& /*steps*/) const {
  return {model.policy.sample(key)};
}

Task<> BaseAlgorithm::prepare(Trajectory& /*trajectory*/, const Weights& /*weights*/) const {
  co_return;
}

void BaseAlgorithm::require(bool holds, std::string_view need) const {
  if (!holds) fail(Errc::invalid_argument, "{} needs {}", traits_.name, need);
}

std::vector<Variable> BaseAlgorithm::parameters_of(const std::vector<Value>& values,
                                                   const std::vector<Value>& except) const {
  const std::vector<Variable> excluded = variables_read_by(except);
  std::vector<Variable> variables = variables_read_by(values);
  std::erase_if(variables, [&](const Variable& variable) {
    return !node_of(variable).trainable || !is_floating(variable.dtype()) ||
           std::ranges::count(excluded, variable.impl(), &Variable::impl) > 0;
  });
  return variables;
}

Value BaseAlgorithm::scaled(const Value& rewards) const {
  return (context.returns ? context.returns->scale(rewards) : rewards) *
         context.options.reward_scale;
}

std::vector<Value> BaseAlgorithm::clipped(const std::vector<Value>& gradients) const {
  const std::optional<double> max_norm = context.options.max_gradient_norm;
  return max_norm ? optim::clip_by_global_norm(gradients, *max_norm) : gradients;
}

Value BaseAlgorithm::minimize(std::string_view name, const Value& loss,
                              const std::vector<Variable>& parameters) const {
  return optim::Optimizer(context.graph.scope("optimizer").scope(name), parameters,
                          context.optimizer)
      .apply(clipped(gradients(loss, parameters)));
}

}  // namespace troupe::rl
