#include "actors/jobs/rl/agent_format.hpp"

#include <troupe/rl/agent.hpp>

#include "actors/jobs/rl/action_parts.hpp"
#include "actors/jobs/training/checkpointer.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

/// The agent's action that reaches the environment as all zeros. The two differ where an
/// `ActionPart` has an origin.
Tensor zero_action(const EnvironmentSpec& spec, const Box& box) {
  if (!spec.action_parts) return Tensor::full({f32, {std::ssize(box.low)}}, 0);
  std::vector<float> zero;
  for (const ActionPart& part : spec.action_parts->all) {
    const auto add = [&](auto origin) { zero.push_back(-static_cast<float>(origin)); };
    if (part.origin.dtype() == f64) {
      std::ranges::for_each(part.origin.values<double>(), add);
    } else {
      std::ranges::for_each(part.origin.values<std::int64_t>(), add);
    }
  }
  return tensor(zero, {std::ssize(zero)});
}

/// A network of format 1 gave its actions in the environment's units, whatever the bounds. A center
/// of `zero` and a scale of 1 make `box_policy` act in the same way.
void add_unit_scales(NamedTensors& tensors, const Tensor& zero) {
  NamedTensors added;
  for (const auto& [name, value] : tensors) {
    const std::string scope = name.substr(0, name.rfind('/') + 1);
    if (name != scope + log_deviation_name || scope.starts_with("optimizer/")) continue;
    added[scope + action_center_name] = zero;
    added[scope + action_scale_name] = Tensor::full(zero.type(), 1);
  }
  tensors.merge(added);
}

/// Before format 3, Gymnasium's discrete choices had one softmax over all their combinations, and
/// named observations were flattened to f32. Weights for those may happen to have the right shapes.
void require_flat_spaces(const EnvironmentSpec& spec) {
  if (!spec.action_parts) return;
  const bool scales_bytes = std::ranges::any_of(spec.observation_parts.all(), [](const auto& part) {
    return part.type.dtype == u8 && part.name != "observations";
  });
  if (!scales_bytes && !std::holds_alternative<MultiDiscrete>(spec.actions)) return;
  fail(Errc::unsupported,
       "the checkpoint was trained on flat observations and joint actions. Make \"{}\" with "
       "flatten_observations and joint_actions",
       spec.name);
}

}  // namespace

Checkpoint migrate(Checkpoint checkpoint, const EnvironmentSpec& spec) {
  const std::int64_t format = metadata_count(checkpoint, agent_format_key, "an agent");
  if (format < 1 || format > agent_format) {
    fail(Errc::unsupported, "the agent's checkpoint is of format {}, and this troupe reads 1 to {}",
         format, agent_format);
  }
  if (format < 3) require_flat_spaces(spec);
  if (const auto* box = std::get_if<Box>(&spec.actions); box != nullptr && format == 1)
    add_unit_scales(checkpoint.tensors, zero_action(spec, *box));
  checkpoint.metadata[agent_format_key] = std::to_string(agent_format);
  return checkpoint;
}

Checkpoint without_episodes(Checkpoint checkpoint) {
  checkpoint.tensors[returns_name] = Tensor::full({f64, {0}}, 0);
  checkpoint.metadata[agent_episodes_key] = "0";
  return checkpoint;
}

}  // namespace troupe::rl
