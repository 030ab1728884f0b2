#pragma once

#include <cstdint>
#include <vector>

#include <troupe/rl/distribution.hpp>
#include <troupe/rl/environment.hpp>

namespace troupe::rl {

/// The network that an `Agent` trains. Each of its rows must depend only on that observation.
struct Model {
  Value observations;  ///< An input of the environment's type, behind an open first axis.
  Distribution policy;
  Value value;  ///< An f32 for each row: the return that it expects from there.
  /// Run with each batch of observations once it has been learnt from, as `Normalizer::update` is.
  std::vector<Value> updates;
};

struct MlpOptions {
  std::vector<std::int64_t> hidden{64, 64};  ///< The widths of the hidden layers.
  bool normalize = false;  ///< With a `Normalizer`. Without one, u8 is divided by 255.
};

/// One network of tanh layers for the policy and one for the value, with orthogonal weights.
/// Observations are flattened. It adds the input "observations" to `scope`.
Model mlp(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options = {});

}  // namespace troupe::rl
