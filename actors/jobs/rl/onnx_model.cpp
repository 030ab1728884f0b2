#include <cmath>

#include <troupe/ops.hpp>
#include <troupe/rl/model.hpp>

#include "actors/jobs/rl/agent_config.hpp"
#include "actors/jobs/rl/networks.hpp"
#include "actors/jobs/rl/onnx_inputs.hpp"
#include "actors/jobs/rl/onnx_outputs.hpp"
#include "actors/jobs/rl/open_rows.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/batching/axis_search.hpp"
#include "engine/graph/ports.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "io/onnx/trainable.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

bool depends_on_an_input(const Value& value) {
  return std::ranges::count(ancestry(std::array{&node_of(value)}), Node::Kind::input, &Node::kind) >
         0;
}

bool lacks_rows(const Value& output) {
  return width_of(output) == any_dim && depends_on_an_input(output);
}

/// Imports a network so that it takes any number of rows.
class PolicyImporter {
 public:
  PolicyImporter(const Graph& scope, const EnvironmentSpec& spec, const OnnxModel& onnx,
                 Heads heads)
      : scope_(scope.scope("network")),
        spec_(spec),
        heads_(heads),
        form_(detail::onnx::trainable_form(onnx)),
        inputs_(onnx, spec),
        network_(scope, spec) {
    for (const NamedValue& part : network_.parts) rows_.push_back(part.value);
    if (rows_.empty()) rows_.push_back(network_.observations);
    if (inputs_.state_size() == 0) return;
    network_.state = scope.input("state", f32, {any_dim, inputs_.state_size()});
    rows_.push_back(network_.state);
  }

  PartialNetwork run() && {
    const std::optional<std::vector<NamedValue>> outputs = try_apply();
    if (!outputs || !take(*outputs).empty()) {
      // With an open batch, two rows still settle what a squeeze() of all axes leaves.
      const std::string obstacle = take(apply_for(inputs_.fixed_rows().value_or(2)));
      if (!obstacle.empty()) refuse_batch(obstacle);
    }
    if (variables_read_by({network_.policy}).empty())
      fail(Errc::invalid_argument, "the network's policy has no weights to train");
    network_.policy = with_logits(network_.policy, spec_, heads_, sample());
    if (heads_ == Heads::policy_and_critics)
      network_.policy = unsquashed(network_.policy, std::get<Box>(spec_.actions));
    return std::move(network_);
  }

 private:
  /// The network's outputs. If it is recurrent, the last is the whole next state.
  std::vector<NamedValue> apply(const std::vector<Value>& rows) const {
    const auto is_trainable = [&](std::string_view name) {
      return !form_.constants.contains(name);
    };
    std::vector<NamedValue> outputs =
        import_onnx(scope_, form_.model, {inputs_.values(rows), is_trainable}).outputs;
    if (const Value next = inputs_.take_next_state(outputs))
      outputs.push_back({"next state", next});
    return outputs;
  }

  /// The same for any number of rows, unless the file's shapes stand in the way.
  std::optional<std::vector<NamedValue>> try_apply() const {
    try {
      std::vector<NamedValue> outputs = apply(rows_);
      if (std::ranges::none_of(outputs, lacks_rows, &NamedValue::value)) return outputs;
    } catch (const Error& error) {
      if (error.code() == Errc::out_of_memory) throw;
    }
    return std::nullopt;
  }

  /// The same, by way of an import for exactly `count` rows.
  std::vector<NamedValue> apply_for(Index count) const {
    std::vector<Value> fixed;
    std::vector<Replacement> inputs;
    for (const Value& open : rows_) {
      fixed.push_back(reshape(open, with_dim(open.shape(), 0, count)));
      inputs.push_back({fixed.back(), open});
    }
    std::vector<NamedValue> outputs = apply(fixed);
    std::vector<Value> values;
    for (const auto& [name, value] : outputs) {
      const bool has_lost_its_row = count == 1 && (value.rank() == 0 || value.shape()[0] != 1);
      values.push_back(has_lost_its_row ? unsqueeze(value, 0) : value);
    }
    try {
      values = with_open_rows(values, inputs, count);
    } catch (const Error& error) {
      refuse_batch(error.description());
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (inputs_.fixed_rows() && lacks_rows(values[i]))
        refuse_batch(fmt::format("\"{}\" is {}", outputs[i].name, values[i].type()));
      outputs[i].value = values[i];
    }
    return outputs;
  }

  [[noreturn]] void refuse_batch(const std::string& obstacle) const {
    if (const auto rows = inputs_.fixed_rows()) {
      fail(Errc::invalid_argument,
           "the network was exported for a batch of {}, and cannot be made to take others ({}). "
           "Export it in eval mode, with dynamic_shapes or dynamic_axes for the batch",
           *rows, obstacle);
    }
    fail(Errc::invalid_argument,
         "the network may mix the rows of a batch, as a batch norm does unless it is exported in "
         "eval mode ({})",
         obstacle);
  }

  /// Takes the outputs as the network's. Returns why a row of them may depend on other rows, if it
  /// may.
  std::string take(std::vector<NamedValue> outputs) {
    Signature used;
    if (network_.state) {
      network_.next_state = used.outputs.emplace_back(outputs.back()).value;
      outputs.pop_back();
    }
    const OnnxOutputs found(outputs, spec_, heads_);
    network_.policy = found.policy;
    network_.value = found.value;
    network_.log_deviation = found.log_deviation;
    for (const NamedValue& output :
         std::array{NamedValue{"policy", found.policy}, NamedValue{"value", found.value},
                    NamedValue{"log_std", found.log_deviation}}) {
      if (!output.value) continue;
      for (const Node* node : ancestry(std::array{&node_of(output.value)})) {
        if (!node->kind_name().starts_with("random_")) continue;
        fail(Errc::invalid_argument,
             "the network draws random numbers for its {}. Export it in eval mode, with logits or "
             "the mean action in place of a sample",
             output.name);
      }
      if (depends_on_an_input(output.value)) used.outputs.push_back(output);
    }
    for (const Value& rows : rows_) used.inputs.push_back({rows.name(), rows});
    return find_row_axes(used, ports_of(used.inputs), std::vector<int>(rows_.size(), -1)).obstacle;
  }

  /// A few rows of made-up inputs, in which every action is allowed.
  Feeds sample() const {
    constexpr Index count = 3;
    const std::vector<ObservationPart> parts = parts_of(spec_);
    Feeds feeds;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const auto& [dtype, shape] = rows_[i].type();
      const Tensor numbers = Tensor::generate<double>(with_dim(shape, 0, count), [&](auto all) {
        for (std::size_t at = 0; at < all.size(); ++at) {
          const bool has_categories = i < parts.size() && !parts[i].categories.empty();
          all[at] =
              has_categories
                  ? static_cast<double>(parts[i].categories[at % parts[i].categories.size()].first)
              : is_floating(rows_[i].dtype()) ? std::sin(static_cast<double>(at + 1))
                                              : 1;
        }
      });
      feeds.push_back({rows_[i], numbers.cast(dtype)});
    }
    return feeds;
  }

  Graph scope_;
  const EnvironmentSpec& spec_;
  Heads heads_;
  detail::onnx::TrainableModel form_;
  OnnxInputs inputs_;
  PartialNetwork network_;
  std::vector<Value> rows_;  // Each part of the observations, and then any state.
};

}  // namespace

Model onnx_model(const Graph& scope, const EnvironmentSpec& spec, const OnnxModel& network,
                 const MlpOptions& options) {
  require_valid(spec);
  require_heads(spec, options.heads);
  return complete_network(scope, spec, options,
                          PolicyImporter(scope, spec, network, options.heads).run());
}

}  // namespace troupe::rl
