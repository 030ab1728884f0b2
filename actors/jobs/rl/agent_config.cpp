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
  require(options.max_steps >= 0 && options.checkpoint_every >= 0 && options.eval_every >= 0 &&
              options.max_lag.value_or(0) >= 0 && options.max_failed_rollouts >= 0,
          "counts that are not negative");
  require(std::min(options.eval_episodes, options.eval_episode_steps) >= 1,
          "eval_episodes and eval_episode_steps of at least 1");
  require(options.step_deadline.count() > 0, "a step_deadline above 0");
  require(!std::isnan(options.target_return.value_or(0)), "a target_return that is a number");
  for (const auto& [key, text] : options.metadata)
    require(!key.starts_with("agent."), R"(the metadata keys that start with "agent." for itself)");
  require_fraction("gamma", options.gamma);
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

rl::AlgorithmContext context_of(const Supervisor& root, const Graph& graph, rl::Model model,
                                rl::EnvironmentSpec environment, rl::AgentOptions options) {
  const Session session(root, graph, {.device = options.device});
  const Session workers_session =
      options.device.is_cpu()
          ? session
          : Session(root, graph, {.variables = session.variables(), .name = "workers-session"});
  return {.graph = graph,
          .scope = graph.scope("agent"),
          .model = std::move(model),
          .environment = std::move(environment),
          .options = std::move(options),
          .session = session,
          .workers_session = workers_session,
          .optimizer = {}};
}

}  // namespace

AgentConfig::AgentConfig(const Supervisor& root, const Graph& given_graph, rl::Model given_model,
                         rl::EnvironmentSpec given_environment, rl::AgentOptions given_options)
    : AlgorithmContext(context_of(root, given_graph, std::move(given_model),
                                  std::move(given_environment),
                                  checked(std::move(given_options), root))) {
  stop = stop_source.get_token();
  require_fit(model, environment);
  if (model.value && model.value.shape() == Shape{any_dim, 1})
    model.value = squeeze(model.value, 1);
  if (model.value) require_model("value", model.value, {f32, {any_dim}});
  if (options.normalize_rewards) returns.emplace(scope.scope("discounted_returns"), Shape());

  optimizer = options.optimizer;
  optim::Schedule& own = std::visit([](auto& rule) -> auto& { return rule.rate; }, optimizer);
  own = [by_updates = own, by_steps = options.rate_schedule, shared = rate](std::int64_t updates) {
    const double now = by_steps ? (*by_steps)(shared->steps) : by_updates(updates);
    shared->last_used.store(now, std::memory_order_relaxed);
    return now;
  };
}

Metadata AgentConfig::hyperparameters(const rl::BaseAlgorithm::Traits& algorithm) const {
  const optim::Schedule own =
      std::visit([](const auto& rule) { return rule.rate; }, options.optimizer);
  const auto text = [](auto number) { return fmt::format("{}", number); };
  Metadata all{{"algorithm", algorithm.name},
               {"environment", environment.name},
               {"environments", text(options.environments)},
               {"gamma", text(options.gamma)},
               {"max_gradient_norm", text_of(options.max_gradient_norm)},
               {"normalize_rewards", text(options.normalize_rewards)},
               {"rate", text(options.rate_schedule.value_or(own)(0))},
               {"reward_scale", text(options.reward_scale)},
               {"rollout_steps", text(options.rollout_steps)},
               {"seed", text(options.seed)},
               {"workers", text(options.workers)}};
  all.insert(algorithm.settings.begin(), algorithm.settings.end());
  return all;
}

JobSettings AgentConfig::job_settings(const rl::BaseAlgorithm::Traits& algorithm) const {
  std::vector<Value> outputs = model.critics;
  outputs.insert(outputs.end(), {model.policy.mode(), model.value});
  JobSettings all = settings_of(graph, outputs);
  const Metadata learning = hyperparameters(algorithm);
  all.insert(learning.begin(), learning.end());
  all.insert({{"logdir", options.logdir},
              {"max_lag", text_of(options.max_lag)},
              {"max_steps", std::to_string(options.max_steps)},
              {"target_return", text_of(options.target_return)},
              {"the optimizer", text_of(options.optimizer)}});
  add_metadata(all, options.metadata);
  return all;
}

void require_fit(const rl::Model& model, const rl::EnvironmentSpec& spec) {
  require_valid(spec);
  require_model("observations", model.observations, rows_of(any_dim, spec.observation));
  const TensorType actions = actions_type(spec.actions, any_dim);
  require_model("actions", model.policy.mode(), actions);
  if (model.actions) require_model("input of actions", model.actions, actions);
  if (!model.state && !model.next_state) return;
  const Index size = model.state && model.state.rank() == 2 ? model.state.shape()[1] : 1;
  require_model("state", model.state, {f32, {any_dim, std::max<Index>(size, 1)}});
  require_model("next_state", model.next_state, model.state.type());
}

std::vector<Variable> variables_read_by(const std::vector<Value>& values) {
  std::vector<Variable> variables;
  for (const Node* node : ancestry(nodes_of(values))) {
    if (node->kind == Node::Kind::variable) variables.push_back(handle_of<Variable>(*node));
  }
  std::ranges::sort(variables, {}, &Variable::name);
  return variables;
}

}  // namespace troupe::detail
