#include "actors/jobs/rl/networks.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include <troupe/autodiff.hpp>
#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/normalizer.hpp>

#include "actors/jobs/rl/agent_format.hpp"
#include "actors/jobs/rl/box_units.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

// The standard networks: an encoder turns observations into features, and heads read those.
namespace troupe::rl {

using namespace detail;

namespace {

bool has_channels_first(const Shape& image) {
  return image.rank() == 3 && image[0] < std::min(image[1], image[2]);
}

bool is_image(const TensorType& type) {
  constexpr Index least_side = 5;
  const Shape& shape = type.shape;
  if (type.dtype != u8 || shape.rank() < 2 || shape.rank() > 4) return false;
  const int height = shape.rank() == 4 || has_channels_first(shape) ? 1 : 0;
  return std::min(shape[height], shape[height + 1]) >= least_side;
}

Value from_pixels(const Value& bytes) { return cast(bytes, f32) * (1.0 / 255); }

Value channels_last(const Value& images, const Shape& one) {
  if (one.rank() == 2) return unsqueeze(images, 3);
  if (one.rank() == 3) return has_channels_first(one) ? transpose(images, {0, 2, 3, 1}) : images;
  return reshape(transpose(images, {0, 2, 3, 1, 4}), {any_dim, one[1], one[2], one[0] * one[3]});
}

/// The network of Mnih et al. (2015), or a smaller one for an image that its windows do not fit.
Value convolve(const Graph& scope, const Value& images, const Shape& one) {
  struct Layer {
    Index filters, window, stride, padding;
  };
  Value x = from_pixels(channels_last(images, one));
  const bool is_large = std::min(x.shape()[1], x.shape()[2]) >= 36;
  const auto layers = is_large ? std::vector<Layer>{{32, 8, 4, 0}, {64, 4, 2, 0}, {64, 3, 1, 0}}
                               : std::vector<Layer>{{16, 3, 1, 1}, {32, 3, 2, 1}};
  int number = 0;
  for (const auto [filters, window, stride, padding] : layers) {
    x = relu(nn::Conv2d(
        scope.scope(fmt::format("conv{}", number++)), x.shape()[3], filters, {window, window},
        {.stride = {stride, stride}, .padding = {padding, padding}}, init::he_normal())(x));
  }
  x = flatten(x);
  return relu(
      nn::Dense(scope.scope("dense"), x.shape()[1], is_large ? 512 : 128, init::he_normal())(x));
}

/// The rows of `all`, flattened and side by side. A single value keeps its shape.
Value join_columns(std::vector<Value> all) {
  if (all.size() == 1) return all[0];
  for (Value& rows : all) rows = flatten(rows);
  return concat(all, 1);
}

/// Builds one of the standard networks, or what a given one lacks. Call `encode`, perhaps `project`
/// and `remember`, and then `finish`.
class NetworkBuilder {
 public:
  NetworkBuilder(Graph scope, const EnvironmentSpec& spec, const MlpOptions& options,
                 PartialNetwork given)
      : scope_(std::move(scope)), spec_(spec), options_(options), network_(std::move(given)) {
    const auto mask = std::ranges::find(network_.parts, action_mask, &NamedValue::name);
    if (mask != network_.parts.end()) mask_ = mask->value;
  }
  NetworkBuilder(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options)
      : NetworkBuilder(scope, spec, options, PartialNetwork(scope, spec)) {}

  void encode(bool convolves) {
    std::vector<Value> features;
    std::vector<Value> numbers;
    const std::vector<ObservationPart> parts = parts_of(spec_);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const ObservationPart& part = parts[i];
      const Value& rows = network_.parts.empty() ? network_.observations : network_.parts[i].value;
      if (part.name == action_mask) continue;
      if (convolves && is_image(part.type)) {
        const Graph own = scope_.scope(fmt::format("image{}", features.size()));
        features.push_back(convolve(own, rows, part.type.shape));
      } else if (!part.categories.empty()) {
        numbers.push_back(as_numbers(one_hot_vectors(rows, part.categories)));
      } else {
        numbers.push_back(as_numbers(rows));
      }
    }
    if (!numbers.empty()) features.push_back(flatten(normalized(join_columns(numbers))));
    // A given network's value may depend on what it remembers, but does not train that memory.
    if (network_.state) features.push_back(stop_gradient(network_.state));
    features_ = join_columns(features);
  }

  /// Puts a dense layer after the features.
  void project(Index width) {
    features_ = tanh(nn::Dense(scope_.scope("encoder"), features_.shape()[1], width,
                               init::orthogonal(std::numbers::sqrt2))(features_));
  }

  /// Puts one step of an LSTM after the features. Its state is the output, and then the cell.
  void remember(Index units) {
    network_.state = scope_.input("state", f32, {any_dim, 2 * units});
    const nn::Lstm layer(scope_.scope("lstm"), features_.shape()[1], units);
    const auto block = [&](const Value& of, Index i) {
      return slice(of, {{.axis = 1, .begin = i * units, .end = (i + 1) * units}});
    };
    const Value gates = (matmul(features_, layer.input_weights) + layer.bias) +
                        matmul(block(network_.state, 0), layer.recurrent_weights);
    const Value cell = sigmoid(block(gates, 1)) * block(network_.state, 1) +
                       sigmoid(block(gates, 0)) * tanh(block(gates, 2));
    features_ = sigmoid(block(gates, 3)) * tanh(cell);
    network_.next_state = concat({features_, cell}, 1);
  }

  Model finish() const {
    require_heads(spec_, options_.heads);
    Model model = options_.heads == Heads::policy_and_value ? policy_and_value()
                  : options_.heads == Heads::action_values  ? action_values()
                                                            : policy_and_critics();
    model.observations = network_.observations;
    model.updates = updates_;
    model.parts = network_.parts;
    model.state = network_.state;
    model.next_state = network_.next_state;
    return model;
  }

 private:
  Value as_numbers(const Value& rows) const {
    if (!options_.normalize) return rows.dtype() == u8 ? from_pixels(rows) : cast(rows, f32);
    // A normalizer reads any type, and subtracts the mean before it rounds to f32.
    return network_.parts.empty() ? rows : cast(rows, f64);
  }

  Value normalized(const Value& rows) {
    if (!options_.normalize) return rows;
    const Normalizer normalizer(scope_.scope("normalizer"),
                                sub_shape(rows.shape(), 1, rows.rank()));
    updates_.push_back(normalizer.update(rows));
    return normalizer(rows);
  }

  /// Orthogonal weights with `gain` for tanh layers, and PyTorch's default for ReLU layers.
  Value dense(const Graph& scope, const Value& x, Index outputs, double gain = 1) const {
    const Index inputs = x.shape()[1];
    const double bound = 1 / std::sqrt(static_cast<double>(inputs));
    return nn::Dense(scope, inputs, outputs,
                     uses_tanh() ? init::orthogonal(gain) : init::uniform(-bound, bound))(x);
  }

  Value hidden(const Graph& scope, Value x) const {
    int layer = 0;
    for (const Index width : options_.hidden) {
      if (width < 1) fail(Errc::invalid_argument, "a hidden layer cannot have {} units", width);
      x = dense(scope.scope(fmt::format("hidden{}", layer++)), x, width, std::numbers::sqrt2);
      x = uses_tanh() ? tanh(x) : relu(x);
    }
    return x;
  }

  Value head(std::string_view name, const Value& x, Index outputs, double gain = 1) const {
    const Graph own = scope_.scope(name);
    return dense(own.scope("output"), hidden(own, x), outputs, gain);
  }

  bool uses_tanh() const { return options_.heads == Heads::policy_and_value; }
  Value masked(const Value& logits) const { return mask_ ? mask_logits(logits, mask_) : logits; }

  Model policy_and_value() const {
    constexpr double gain = 0.01;  // So that the initial policy hardly prefers any action.
    const Mixed space = as_mixed(spec_.actions);
    const std::vector<Index>& counts = space.discrete.counts;
    const Index logits = std::reduce(counts.begin(), counts.end());
    const Value all = network_.policy ? network_.policy
                                      : head("policy", features_,
                                             logits + std::ssize(space.continuous.low), gain);
    const auto choices = [&](const Value& x) {
      return std::holds_alternative<Discrete>(spec_.actions)
                 ? Distribution::categorical(masked(x))
                 : Distribution::multi_categorical(masked(x), counts);
    };
    const auto numbers = [&](const Value& x) {
      const Graph own = scope_.scope("policy");
      if (!network_.policy) return box_policy(own, space.continuous, x);
      if (network_.log_deviation) return Distribution::gaussian(x, network_.log_deviation);
      const Tensor scale = BoxUnits(space.continuous).scale;
      const Value relative = own.variable(log_deviation_name, scale.type(), init::constant(0));
      return Distribution::gaussian(x, relative + log(own.constant(scale)));
    };
    const auto policy = [&] {
      if (counts.empty()) return numbers(all);
      if (space.continuous.low.empty()) return choices(all);
      return Distribution::mixed(choices(slice(all, {{.axis = 1, .end = logits}})),
                                 numbers(slice(all, {{.axis = 1, .begin = logits}})));
    };
    return {.policy = policy(),
            .value = network_.value ? network_.value : squeeze(head("value", features_, 1), 1)};
  }

  Model action_values() const {
    const Value values =
        network_.policy ? network_.policy
                        : head("action_values", features_, std::get<Discrete>(spec_.actions).count);
    const Value allowed = masked(values);
    return {.policy = Distribution::categorical(allowed),
            .value = max(allowed, 1),
            .action_values = values};
  }

  Model policy_and_critics() const {
    const Box& box = std::get<Box>(spec_.actions);
    const Graph own = scope_.scope("policy");
    const Index size = std::ssize(box.low);
    const auto [center, scale] = BoxUnits(box).as_variables(own);
    const Value x = network_.log_deviation ? Value() : hidden(own, features_);
    const Value means = network_.policy ? network_.policy : dense(own.scope("output"), x, size);
    const Value log_deviation = x ? dense(own.scope("deviation"), x, size) : network_.log_deviation;
    Model model{.policy = Distribution::squashed_gaussian(means, clip(log_deviation, -20, 2),
                                                          center, scale),
                .actions = scope_.input("actions", f32, {any_dim, size})};
    const Value both = concat({features_, (model.actions - center) / scale}, 1);
    for (const char* name : {"critic0", "critic1"})
      model.critics.push_back(squeeze(head(name, both, 1), 1));
    return model;
  }

  Graph scope_;
  const EnvironmentSpec& spec_;
  const MlpOptions& options_;
  PartialNetwork network_;
  Value mask_;
  std::vector<Value> updates_;
  Value features_;
};

}  // namespace

bool has_images(const EnvironmentSpec& spec) {
  return std::ranges::any_of(parts_of(spec), is_image, &ObservationPart::type);
}

Model mlp(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options) {
  NetworkBuilder builder(scope, spec, options);
  builder.encode(false);
  return builder.finish();
}

Model cnn(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options) {
  NetworkBuilder builder(scope, spec, options);
  if (!has_images(spec)) {
    fail(Errc::invalid_argument,
         "a CNN needs an image of u8, at least 5 by 5, which \"{}\" does not observe", spec.name);
  }
  builder.encode(true);
  return builder.finish();
}

Model lstm(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options,
           std::int64_t units) {
  if (units < 1) fail(Errc::invalid_argument, "an LSTM cannot have {} units", units);
  NetworkBuilder builder(scope, spec, options);
  builder.encode(true);
  if (!has_images(spec)) builder.project(units);
  builder.remember(units);
  return builder.finish();
}

}  // namespace troupe::rl

namespace troupe::detail {

std::vector<rl::ObservationPart> parts_of(const rl::EnvironmentSpec& spec) {
  const std::vector<rl::ObservationPart>& parts = spec.observation_parts.all();
  return parts.empty() ? std::vector<rl::ObservationPart>{{"observations", spec.observation}}
                       : parts;
}

Value one_hot_vectors(const Value& rows, const std::vector<rl::Categories>& categories) {
  std::vector<Index> elements;
  std::vector<Index> values;
  for (Index element = 0; element < std::ssize(categories); ++element) {
    for (Index i = 0; i < categories[element].count; ++i) {
      elements.push_back(element);
      values.push_back(categories[element].first + i);
    }
  }
  const auto constant = [&](const std::vector<Index>& numbers) {
    return rows.graph().constant(tensor(numbers, {std::ssize(numbers)}));
  };
  return equal(gather(flatten(rows), constant(elements), 1), constant(values));
}

void require_heads(const rl::EnvironmentSpec& spec, rl::Heads heads) {
  if (heads == rl::Heads::action_values && !std::holds_alternative<rl::Discrete>(spec.actions)) {
    fail(Errc::invalid_argument, "action values need one discrete choice, which \"{}\" lacks",
         spec.name);
  }
  const auto* box = std::get_if<rl::Box>(&spec.actions);
  if (heads == rl::Heads::policy_and_critics && (box == nullptr || !BoxUnits(*box).is_bounded)) {
    fail(Errc::invalid_argument,
         "a policy with critics needs continuous actions with bounds, which \"{}\" lacks",
         spec.name);
  }
}

PartialNetwork::PartialNetwork(const Graph& scope, const rl::EnvironmentSpec& spec) {
  require_valid(spec);
  const auto& [dtype, shape] = spec.observation;
  observations = scope.input("observations", dtype, with_rows(any_dim, shape));
  if (!spec.observation_parts.all().empty()) parts = spec.observation_parts.unpack(observations);
}

rl::Model complete_network(const Graph& scope, const rl::EnvironmentSpec& spec,
                           const rl::MlpOptions& options, PartialNetwork network) {
  const bool needs_layers = options.heads == rl::Heads::policy_and_critics ||
                            (options.heads == rl::Heads::policy_and_value && !network.value);
  rl::NetworkBuilder builder(scope, spec, options, std::move(network));
  if (needs_layers) builder.encode(true);
  return builder.finish();
}

}  // namespace troupe::detail
