#include <troupe/rl/model.hpp>

#include <troupe/init.hpp>
#include <troupe/ops.hpp>
#include <troupe/substitute.hpp>

#include "actors/jobs/rl/action_parts.hpp"
#include "actors/jobs/rl/agent_format.hpp"
#include "actors/jobs/rl/box_units.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::rl {

using namespace detail;

Distribution box_policy(const Graph& scope, const Box& box, const Value& mean) {
  if (!has_actions(box))
    fail(Errc::invalid_argument, "a box needs a low and a high bound, in that order");
  const Shape shape{std::ssize(box.low)};
  if (mean.rank() == 0 || mean.shape()[mean.rank() - 1] != shape[0]) {
    fail(Errc::shape_mismatch, "the box has {} numbers, but the policy's mean is {}", shape[0],
         mean.type());
  }
  const auto [center, scale] = BoxUnits(box).as_variables(scope);
  const Value log_deviation = scope.variable(log_deviation_name, {f32, shape}, init::constant(0));
  return Distribution::gaussian((mean * scale) + center, log_deviation + log(scale));
}

Signature policy_signature(const Model& model, const EnvironmentSpec& spec) {
  require_valid(spec);
  Signature signature{model.parts, {}};
  if (model.parts.empty()) signature.inputs.push_back({"observations", model.observations});
  const auto add = [&](std::vector<NamedValue>& ports, std::string name, const Value& value) {
    while (std::ranges::count(signature.inputs, name, &NamedValue::name) > 0) name += '_';
    if (value) ports.push_back({std::move(name), value});
  };
  add(signature.inputs, "state", model.state);
  for (const NamedValue& action : environment_actions(spec, model.policy.mode()))
    add(signature.outputs, action.name, action.value);
  add(signature.outputs, "value", model.value);
  add(signature.outputs, "next_state", model.next_state);

  const auto mask = std::ranges::find(signature.inputs, action_mask, &NamedValue::name);
  if (mask == signature.inputs.end()) return signature;
  const auto [own, joint] = environment_mask(spec, mask->value);
  if (own.impl() == joint.impl()) return signature;
  for (NamedValue& output : signature.outputs)
    output.value = substitute(output.value, {{mask->value, joint}});
  mask->value = own;
  return signature;
}

}  // namespace troupe::rl
