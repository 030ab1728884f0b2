#include "actors/jobs/rl/base_algorithm.hpp"

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {

std::unique_ptr<BaseAlgorithm> BaseAlgorithm::make(const AgentConfig& config) {
  return std::visit([&](const auto& options) { return make_algorithm(config, options); },
                    config.options.algorithm);
}

BaseAlgorithm::BaseAlgorithm(const AgentConfig& config, Traits traits)
    : config_(config),
      parameters_(config.graph.trainable_variables()),
      optimizer_(config.graph.scope("optimizer"), parameters_, config.options.optimizer),
      traits_(traits) {
  if (traits.batch < 1) fail(Errc::invalid_argument, "an agent needs a batch of at least 1");
  const TensorType type = actions_type(config.environment.actions, any_dim);
  actions_ = inputs_[actions] = config.scope.input("actions", type.dtype, type.shape);
  const auto input = [&](Column column, const char* name, DType dtype) {
    return by_time(inputs_[column] = config.scope.input(name, dtype, {any_dim}));
  };
  outcomes_ = {
      .reward = input(rewards, "rewards", f32) * config.options.reward_scale,
      .value = by_time(config.model.value),
      .next_value = by_time(next_values_ = config.scope.input("next_values", f32, {any_dim})),
      .terminated = input(terminated, "terminated", boolean),
      .truncated = input(truncated, "truncated", boolean)};
}

Value BaseAlgorithm::by_time(const Value& rows) const {
  return reshape(config_.scope.enter(rows), {config_.options.rollout_steps, any_dim});
}

Task<Record> BaseAlgorithm::prepare(const rl::Trajectory& trajectory,
                                    const rl::Weights& /*weights*/) const {
  Record columns{trajectory.observations,      trajectory.actions,    trajectory.rewards,
                 trajectory.next_observations, trajectory.terminated, trajectory.truncated};
  columns.insert(columns.end(), trajectory.extras.begin(), trajectory.extras.end());
  co_return columns;
}

Record BaseAlgorithm::as_rows(std::span<const Record> batch) {
  Record rows;
  for (std::size_t column = 0; column < batch[0].size(); ++column) {
    const Tensor& first = batch[0][column];
    const Shape& shape = first.shape();
    const Index steps = shape[0];
    const Index environments = shape[1] * std::ssize(batch);
    const Shape joined = with_rows(steps * environments, sub_shape(shape, 2, shape.rank()));
    if (batch.size() == 1) {
      rows.push_back(first.reshape(joined));
      continue;
    }
    auto* out = static_cast<std::byte*>(
        mutable_data(rows.emplace_back(allocate_tensor({first.dtype(), joined}))));
    const Index step_bytes = first.type().bytes() / steps;
    for (Index time = 0; time < steps; ++time) {
      for (const Record& part : batch)
        out = kernels::copy_bytes(part[column].bytes().subspan(time * step_bytes, step_bytes), out);
    }
  }
  return rows;
}

Task<Feeds> BaseAlgorithm::feed_rows(const Session& session, const Record& rows,
                                     Feeds feeds) const {
  const rl::Model& model = config_.model;
  feeds.push_back({model.observations, rows[next_observations]});
  const Tensor next_values = co_await session.async_run(feeds, model.value);
  feeds.back().tensor = rows[observations];
  feeds.push_back({next_values_, next_values});
  for (const auto& [column, input] : inputs_) feeds.push_back({input, rows[column]});
  co_return feeds;
}

std::vector<Value> BaseAlgorithm::clipped_gradients(const Value& loss) {
  const std::vector<Value> all = gradients(loss, parameters_);
  losses_.add("gradient_norm", optim::global_norm(all));
  const std::optional<double> max_norm = config_.options.max_gradient_norm;
  return max_norm ? optim::clip_by_global_norm(all, *max_norm) : all;
}

Task<> BaseAlgorithm::run_model_updates(Tensor observation_rows) const {
  if (config_.model.updates.empty()) co_return;
  const Feeds feeds{{config_.model.observations, std::move(observation_rows)}};
  co_await config_.session.async_run(feeds, config_.model.updates);
}

void BaseAlgorithm::LoggedLosses::add(const std::string& name, Value value) {
  tags_.push_back("loss/" + name);
  values_.push_back(std::move(value));
}

std::vector<Value> BaseAlgorithm::LoggedLosses::followed_by(
    const std::vector<Value>& others) const {
  std::vector<Value> fetches = values_;
  fetches.insert(fetches.end(), others.begin(), others.end());
  return fetches;
}

Losses BaseAlgorithm::LoggedLosses::read(const Record& results) const {
  Losses losses;
  for (std::size_t i = 0; i < tags_.size(); ++i) losses[tags_[i]] = as_number(results[i]);
  return losses;
}

}  // namespace troupe::detail
