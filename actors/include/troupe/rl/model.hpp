#pragma once

#include <cstdint>
#include <vector>

#include <troupe/rl/distribution.hpp>
#include <troupe/rl/environment.hpp>
#include <troupe/signature.hpp>

namespace troupe::rl {

/// The network that an `Agent` trains. Each row of its outputs must depend only on the same row
/// of `observations`.
struct Model {
  Value observations{};  ///< An input with an open first axis, and one observation in each row.
  Distribution policy;   ///< In the environment's units. For a `Box`, see `box_policy`.
  Value value{};         ///< An f32 for each row: the return that is expected from that state.
  /// Updates such as `Normalizer::update`. They run on each batch of observations, after the agent
  /// has learnt from it.
  std::vector<Value> updates{};
};

struct MlpOptions {
  std::vector<std::int64_t> hidden{64, 64};  ///< The widths of the hidden layers.
  /// Scales observations with a `Normalizer`. Without one, u8 observations are divided by 255.
  bool normalize = false;
};

/// One network of tanh layers for the policy and one for the value, with orthogonal weights.
/// Observations are flattened. It adds the input "observations" to `scope`.
Model mlp(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options = {});

/// A Gaussian over `box`, in which a `mean` of -1 is the low bound and 1 is the high one. Its first
/// deviation is half the box's width, so the policy explores the whole box, wherever that lies. It
/// adds the variables "log_deviation", "action_center" and "action_scale" to `scope`, of which only
/// the first is trained.
Distribution box_policy(const Graph& scope, const Box& box, const Value& mean);

/// The signature for exporting or serving a policy. It takes "observations", and gives the "value"
/// and the most likely "action", in the form that the environment takes. Each part of Gymnasium's
/// `Tuple` or `Dict` is an output of its own, such as "action.0" or "action.speed".
Signature policy_signature(const Model& model, const EnvironmentSpec& spec);

}  // namespace troupe::rl
