#include "actors/jobs/rl/onnx_outputs.hpp"

#include <fmt/format.h>

#include <locale>
#include <numeric>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>
#include <troupe/substitute.hpp>

#include "actors/jobs/rl/action_parts.hpp"
#include "actors/jobs/rl/box_units.hpp"
#include "actors/jobs/rl/open_rows.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/plan/interpreter.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

bool mentions(std::string name, std::initializer_list<std::string_view> words) {
  for (char& letter : name) letter = std::tolower(letter, std::locale::classic());
  return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
}

Value as_matrix(const Value& value) {
  return cast(value.rank() == 2 ? value : reshape(value, {any_dim, width_of(value)}), f32);
}

/// The matrix that `value` is the op `kind` of, or else null.
Value matrix_under(const Value& value, std::string_view kind) {
  const Node* node = &node_of(value);
  while (is_view(*node) || node->kind_name() == "cast") node = node->inputs[0];
  if (node->kind_name() != kind) return {};
  const Value operand = handle_of(*node->inputs[0]);
  return operand.rank() == 2 && width_of(operand) > 0 ? cast(operand, f32) : Value();
}

/// Null unless `output` has a deviation for each of `means`, or one for all.
Value log_deviation_in(const NamedValue& output, Index means) {
  Value all = cast(output.value, f32);
  const Shape& shape = output.value.shape();
  if (width_of(all) == means || width_of(all) == 1) {
    all = as_matrix(all);
  } else if (shape.size() == 1 || (shape.size() > 0 && shape[shape.rank() - 1] == means)) {
    // It is the same for every row. An export with a fixed batch repeats it that often.
    all = slice(reshape(all, {any_dim}), {{.axis = 0, .end = std::min(means, shape.size())}});
  } else {
    return {};
  }
  return mentions(output.name, {"log"}) ? all : log(maximum(abs(all), 1e-12));
}

std::string expected_outputs(Index logits, Index means, rl::Heads heads) {
  std::vector<std::string> numbers;
  if (logits > 0)
    numbers.emplace_back(heads == rl::Heads::action_values ? "action values" : "logits");
  if (means > 0) numbers.emplace_back("the mean action");
  return fmt::format("f32[batch, {}] for {}{}{}", logits + means, fmt::join(numbers, " and then "),
                     heads == rl::Heads::policy_and_value ? "; optionally value: f32[batch]" : "",
                     means > 0 ? fmt::format("; optionally log_std: f32[batch, {}]", means) : "");
}

Tensor computed(const Value& value, const Feeds& feeds) {
  VariableTable variables;
  return interpret(feeds, {value}, variables, {})[0];
}

/// Whether `scores` are probabilities, which are not negative and add up to 1 for each choice.
bool are_probabilities(const Value& scores, const std::vector<Index>& counts, const Feeds& sample) {
  const Tensor rows = computed(scores, sample);
  for (std::span<const float> left = rows.values<float>(); !left.empty();) {
    for (const Index count : counts) {
      const std::span<const float> choice = left.first(count);
      left = left.subspan(count);
      if (std::ranges::min(choice) < 0 ||
          !(std::abs(std::reduce(choice.begin(), choice.end(), 0.0) - 1) < 0.01))
        return false;
    }
  }
  // The logits of a new network may add up to 1 by chance, but nothing in it makes them.
  return std::ranges::any_of(ancestry(std::array{&node_of(scores)}), [](const Node* node) {
    const std::string_view kind = node->kind_name();
    return kind == "softmax" || kind == "exp" || kind == "sigmoid" ||
           (kind == "div" && node->inputs[1]->kind == Node::Kind::op);
  });
}

/// What the environment adds to each of the agent's continuous numbers. Empty if that is all zero.
std::vector<float> origins_of(const rl::EnvironmentSpec& spec) {
  std::vector<float> origins;
  if (!spec.action_parts) return origins;
  for (const ActionPart& part : spec.action_parts->all) {
    if (part.is_discrete) continue;
    const Tensor own = part.origin.cast(f32);
    std::ranges::copy(own.values<float>(), std::back_inserter(origins));
  }
  if (std::ranges::count(origins, 0) == std::ssize(origins)) origins.clear();
  return origins;
}

/// The tanh that `value` only scales and shifts by constants, or else null.
Value tanh_under(const Value& value) {
  const auto is_constant = [](const Node* node) {
    return std::ranges::none_of(ancestry(std::array{node}), [](const Node* from) {
      return from->kind == Node::Kind::input || from->kind == Node::Kind::variable;
    });
  };
  for (const Node* node = &node_of(value); node->type == value.type();) {
    const std::string_view kind = node->kind_name();
    if (kind == "tanh") return handle_of(*node);
    const bool commutes = kind == "add" || kind == "mul";
    if ((commutes || kind == "sub" || kind == "div") && is_constant(node->inputs[1])) {
      node = node->inputs[0];
    } else if (commutes && is_constant(node->inputs[0])) {
      node = node->inputs[1];
    } else {
      break;
    }
  }
  return {};
}

}  // namespace

OnnxOutputs::OnnxOutputs(const std::vector<NamedValue>& outputs, const rl::EnvironmentSpec& spec,
                         rl::Heads heads) {
  const rl::Mixed space = as_mixed(spec.actions);
  const Index logits = std::reduce(space.discrete.counts.begin(), space.discrete.counts.end());
  const Index means = std::ssize(space.continuous.low);
  const Index width = logits + means;
  std::vector<Value> policies;
  std::vector<Value>
      chosen_from;  // What an output that is the most likely action is the argmax of.
  std::vector<Value> values;
  std::vector<Value> deviations;
  bool is_clear = true;
  for (const NamedValue& output : outputs) {
    const auto& [name, x] = output;
    const bool is_scalar = width_of(x) == 1;
    if (!is_floating(x.dtype())) {
      const Value scores = matrix_under(x, "argmax");
      if (scores && is_scalar && width_of(scores) == width && space.discrete.counts.size() == 1)
        chosen_from.push_back(scores);
    } else if (means > 0 && mentions(name, {"std", "sigma", "deviation"})) {
      is_clear &= static_cast<bool>(deviations.emplace_back(log_deviation_in(output, means)));
    } else if (is_scalar && mentions(name, {"log_prob", "logprob", "entropy"})) {
      continue;  // The agent computes these itself.
    } else if (is_scalar &&
               (width > 1 || mentions(name, {"value", "critic"}) ||
                (x.rank() == 1 && outputs.size() > 1 && !mentions(name, {"action", "mean"})))) {
      values.push_back(reshape(cast(x, f32), {any_dim}));
    } else if (width_of(x) == width) {
      policies.push_back(as_matrix(x));
    } else {
      is_clear = false;
    }
  }
  if (policies.empty()) policies = chosen_from;
  if (is_clear && policies.size() == 1 && values.size() <= 1 && deviations.size() <= 1) {
    policy = policies[0];
    if (!values.empty() && heads == rl::Heads::policy_and_value) value = values[0];
    if (!deviations.empty()) log_deviation = deviations[0];
    return;
  }
  std::vector<std::string> found;
  found.reserve(outputs.size());
  for (const auto& [name, x] : outputs) found.push_back(fmt::format("{}: {}", name, x.type()));
  fail(Errc::invalid_argument,
       "the network's outputs are ({}), but \"{}\" needs ({}). Where shapes leave a doubt, give "
       "those names with output_names",
       fmt::format("{}", fmt::join(found, "; ")), spec.name,
       expected_outputs(logits, means, heads));
}

Value with_logits(const Value& policy, const rl::EnvironmentSpec& spec, rl::Heads heads,
                  const Feeds& sample) {
  const std::vector<Index> counts = as_mixed(spec.actions).discrete.counts;
  const Index logits = std::reduce(counts.begin(), counts.end());
  const bool is_mixed = logits > 0 && logits < policy.shape()[1];
  Value means = is_mixed ? slice(policy, {{.axis = 1, .begin = logits}}) : policy;
  if (const std::vector<float> origins = origins_of(spec); !origins.empty())
    means = means - policy.graph().constant(tensor(origins, {std::ssize(origins)}));
  if (logits == 0) return means;

  Value scores = is_mixed ? slice(policy, {{.axis = 1, .end = logits}}) : policy;
  const Value inner = matrix_under(scores, "softmax");
  const bool ends_in_softmax = inner && inner.shape() == scores.shape();
  if (ends_in_softmax || are_probabilities(scores, counts, sample)) {
    if (heads == rl::Heads::action_values) {
      fail(Errc::invalid_argument,
           "the network gives probabilities, which cannot be action values. Leave out its softmax");
    }
    scores = ends_in_softmax ? inner : log(maximum(scores, 1e-30));
  }
  return is_mixed ? concat({scores, means}, 1) : scores;
}

Value unsquashed(const Value& actions, const rl::Box& box) {
  const BoxUnits units(box);
  const Graph graph = actions.graph();
  const Value unit = (actions - graph.constant(units.center)) / graph.constant(units.scale);
  if (const Value squashed = tanh_under(actions)) {
    const Value ends = graph.constant(tensor({-1.F, 1.F}).reshape({2, 1}));
    const Value both = ends + graph.constant(Tensor::full(units.center.type(), 0));
    const Tensor errors = computed(abs(substitute(unit, {{squashed, both}}) - both), {});
    if (std::ranges::max(errors.values<float>()) < 1e-5)
      return handle_of(*node_of(squashed).inputs[0]);
  }
  // The inverse of tanh, with a slope of 1 in place of its own. That one is enormous near a bound,
  // and is 0 beyond it, from where nothing could bring the network back.
  constexpr double most = 1 - 1e-6;
  const Value inside = clip(unit, -most, most);
  return stop_gradient(0.5 * log((1 + inside) / (1 - inside))) + (unit - stop_gradient(unit));
}

}  // namespace troupe::detail
