#include "actors/jobs/rl/agent_config.hpp"

#include <troupe/ops.hpp>

#include "actors/jobs/rl/spaces.hpp"
#include "actors/net/proxy.hpp"
#include "engine/graph/node.hpp"
#include "engine/rl/checks.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

constexpr std::int64_t max_workers = 4096;
constexpr Index max_steps_in_a_round = Index{1} << 31U;

rl::AgentOptions checked(rl::AgentOptions options, const Supervisor& root) {
  const std::shared_ptr<ClusterActor> cluster = cluster_of_several(*host_of(root));
  // Every rank gets at least one worker.
  if (cluster && options.workers >= 1) options.workers = std::max(options.workers, cluster->size());
  const auto require = [](bool holds, const char* need) {
    if (!holds) fail(Errc::invalid_argument, "an agent needs {}", need);
  };
  require(options.workers >= 1 && options.workers <= max_workers, "from 1 to 4096 workers");
  require(std::min({options.environments, options.rollout_steps, options.log_every}) >= 1,
          "environments, rollout_steps and log_every of at least 1");
  require(options.rollout_steps <= max_steps_in_a_round / options.workers / options.environments,
          "workers * environments * rollout_steps of at most 2^31");
  require(options.max_steps >= 0 && options.checkpoint_every >= 0 &&
              options.max_lag.value_or(0) >= 0 && options.max_failed_rollouts >= 0,
          "counts that are not negative");
  require(options.step_deadline.count() > 0, "a step_deadline above 0");
  require(!std::isnan(options.target_return.value_or(0)), "a target_return that is a number");
  for (const auto& [key, text] : options.metadata)
    require(!key.starts_with("agent."), R"(the metadata keys that start with "agent." for itself)");
  require_weight("reward_scale", options.reward_scale);
  require_weight("value_weight", options.value_weight);
  require_weight("entropy_weight", options.entropy_weight);
  return options;
}

void require_model(const char* what, const Value& value, const TensorType& type) {
  if (value && value.type() == type) return;
  fail(Errc::shape_mismatch, "the environment needs the model's {} to be {}, not {}", what, type,
       value ? to_string(value.type()) : "null");
}

}  // namespace

AgentConfig::AgentConfig(const Supervisor& root, Graph given_graph, rl::Model given_model,
                         rl::EnvironmentSpec given_environment, rl::AgentOptions given_options)
    : graph(std::move(given_graph)),
      model(std::move(given_model)),
      environment(std::move(given_environment)),
      options(checked(std::move(given_options), root)),
      session(root, graph, {.device = options.device}),
      workers_session(options.device.is_cpu() ? session
                                              : Session(root, graph,
                                                        {.variables = session.variables(),
                                                         .name = "workers-session"})) {
  require_valid(environment);
  const auto& [dtype, shape] = environment.observation;
  require_model("observations", model.observations, {dtype, with_rows(any_dim, shape)});
  require_model("actions", model.policy.mode(), actions_type(environment.actions, any_dim));
  if (model.value && model.value.shape() == Shape{any_dim, 1})
    model.value = squeeze(model.value, 1);
  require_model("value", model.value, {f32, {any_dim}});
}

JobSettings AgentConfig::job_settings() const {
  JobSettings all = settings_of(graph, std::array{model.policy.mode(), model.value});
  const auto text = [](auto number) { return fmt::format("{}", number); };
  all.insert({{"entropy_weight", text(options.entropy_weight)},
              {"environments", text(options.environments)},
              {"gamma", text(options.gamma)},
              {"lambda", text(options.lambda)},
              {"logdir", options.logdir},
              {"max_gradient_norm", text_of(options.max_gradient_norm)},
              {"max_lag", text_of(options.max_lag)},
              {"max_steps", text(options.max_steps)},
              {"reward_scale", text(options.reward_scale)},
              {"rollout_steps", text(options.rollout_steps)},
              {"seed", text(options.seed)},
              {"target_return", text_of(options.target_return)},
              {"the environment", environment.name},
              {"the optimizer", text_of(options.optimizer)},
              {"value_weight", text(options.value_weight)},
              {"workers", text(options.workers)}});
  add_metadata(all, options.metadata);
  return all;
}

std::vector<Variable> AgentConfig::variables_read_by(const std::vector<Value>& values) const {
  std::vector<const Node*> roots;
  roots.reserve(values.size());
  for (const Value& value : values) roots.push_back(&node_of(value));
  std::vector<const Node*> needed = ancestry(roots);
  std::ranges::sort(needed);
  std::vector<Variable> variables = graph.variables();
  std::erase_if(variables, [&](const Variable& variable) {
    return !std::ranges::binary_search(needed, &node_of(variable));
  });
  return variables;
}

}  // namespace troupe::detail
