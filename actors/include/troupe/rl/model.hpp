#pragma once

#include <cstdint>
#include <vector>

#include <troupe/onnx.hpp>
#include <troupe/rl/distribution.hpp>
#include <troupe/rl/environment.hpp>
#include <troupe/signature.hpp>

namespace troupe::rl {

/// The network that an `Agent` trains, written for one step. Each row of its outputs must depend
/// only on the same row of its inputs. An algorithm says which of the optional members it needs.
struct Model {
  /// An input with an open first axis, and one observation in each row. Named observations arrive
  /// packed.
  Value observations{};
  Distribution policy;  ///< In the environment's units. For a `Box`, see `box_policy`.
  Value value{};        ///< An f32 for each row: the return that is expected from that state.
  /// Updates such as `Normalizer::update`. They run on each batch of observations, after the agent
  /// has learnt from it. A batch of over 2 MiB is divided among several runs.
  std::vector<Value> updates{};

  /// For named observations: the result of `ObservationParts::unpack(observations)`, through which
  /// alone the network reads them. They are the inputs of an exported policy.
  std::vector<NamedValue> parts{};

  /// For a recurrent network: an input of `f32[any_dim, N]`, which is zero at the start of an
  /// episode, and the value that it takes in the next step.
  Value state{};
  Value next_state{};

  /// For DQN: `f32[any_dim, actions]`, the return that is expected after each action, with no mask.
  /// `policy` must be `categorical(action_values)`, or `categorical(mask_logits(action_values,
  /// ...))`.
  Value action_values{};

  /// For SAC and TD3: an input with an action in each row, and estimates of the return that is
  /// expected after that action, each with an f32 for each row.
  Value actions{};
  std::vector<Value> critics{};
};

/// What a standard network computes, which depends on the algorithm.
enum class Heads : std::uint8_t {
  policy_and_value,    ///< For PPO, IMPALA and A3C. Its hidden layers use tanh.
  action_values,       ///< For DQN. Its hidden layers use ReLU.
  policy_and_critics,  ///< For SAC and TD3: a squashed Gaussian and two critics, with ReLU.
};

/// The options of `mlp`, `cnn` and `lstm`, each of which ends in a multi-layer perceptron for each
/// of its heads.
struct MlpOptions {
  std::vector<std::int64_t> hidden{64, 64};  ///< The widths of each head's hidden layers.
  /// Scales observations with a `Normalizer`, except for images that a convolution reads. Without
  /// one, u8 observations are divided by 255.
  bool normalize = false;
  Heads heads = Heads::policy_and_value;
};

// The standard networks. Each adds the input "observations" to `scope`, and obeys an action mask.

/// Flattens and joins all observations. The heads share no weights.
Model mlp(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options = {});
/// Reads each image through convolutions that the heads share. Throws unless `has_images(spec)`.
Model cnn(const Graph& scope, const EnvironmentSpec& spec,
          const MlpOptions& options = {.hidden = {}});
/// Reads the observations as `cnn` does if there are images, and otherwise through a dense layer.
/// The heads then share an LSTM of that many units. It adds the input "state" too.
Model lstm(const Graph& scope, const EnvironmentSpec& spec,
           const MlpOptions& options = {.hidden = {}}, std::int64_t units = 64);

/// A model whose policy is `network`, with its weights as variables under "network/". Its most
/// likely action is what `network` computes. A value or critics that it lacks come from standard
/// layers, which `options` describes. docs/rl-networks.md says what its inputs and outputs may be.
/// Throws `Errc::invalid_argument` if their meanings are not clear, or if it mixes the rows of a
/// batch.
Model onnx_model(const Graph& scope, const EnvironmentSpec& spec, const OnnxModel& network,
                 const MlpOptions& options = {});

/// Whether the observation, or a part of it, is an image: u8, with a height and a width of at least
/// 5. It may have channels, which come first if that axis is shorter than both others, and
/// otherwise last. An image with last channels may also have a first axis of stacked frames.
bool has_images(const EnvironmentSpec& spec);

/// A Gaussian over `box`, in which a `mean` of -1 is the low bound and 1 is the high one. Its first
/// deviation is half the box's width, so the policy explores the whole box, wherever that lies. It
/// adds the variables "log_deviation", "action_center" and "action_scale" to `scope`, of which only
/// the first is trained.
Distribution box_policy(const Graph& scope, const Box& box, const Value& mean);

/// The signature for exporting or serving a policy. It takes "observations", or else the named
/// parts. It gives the most likely "action", in the form that the environment takes, and the
/// "value" if the model has one. Each part of Gymnasium's `Tuple` or `Dict` is an output of its
/// own, such as "action.0" or "action.speed". A recurrent policy also takes "state", and gives
/// "next_state". Where a part has one of these names, the others gain an underscore.
Signature policy_signature(const Model& model, const EnvironmentSpec& spec);

/// Builds `values` of a recurrent model again for sequences, so that gradients flow back through
/// time. `ended` is `bool[steps, any_dim]`, and says where the state is reset after a step. Feed
/// `observations` the rows of the first step, then those of the second, and so on. Feed `state` the
/// rows of the first step alone. For a model with no state, it returns `values`.
std::vector<Value> unroll(const std::vector<Value>& values, const Model& model, const Value& ended);

}  // namespace troupe::rl
