#pragma once

#include <troupe/ops/image.hpp>

namespace troupe {

struct LayerNormOptions {
  int axis = -1;  ///< This axis and all later ones are normalised together.
  double epsilon = 1e-5;
};

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`. `scale` and `bias` must broadcast to
/// `x`.
Value layer_norm(const Arg& x, const Arg& scale, const Arg& bias, LayerNormOptions options = {});

struct RmsNormOptions {
  int axis = -1;  ///< This axis and all later ones are normalised together.
  double epsilon = 1e-6;
};

/// `x / sqrt(mean(square(x)) + epsilon) * scale`. `scale` must broadcast to `x`.
Value rms_norm(const Arg& x, const Arg& scale, RmsNormOptions options = {});

struct BatchNormOptions {
  bool training = false;  ///< Normalises by the batch's statistics, not by the running ones.
  double momentum = 0.1;  ///< The batch's weight in the new running statistics.
  double epsilon = 1e-5;
  Layout layout = Layout::channels_last;
};

struct BatchNormResult {
  Value output{};
  Value running_mean{};      ///< Updated with this batch when training, and else unchanged.
  Value running_variance{};  ///< Likewise, from the batch's unbiased variance.
};

/// The formula of `layer_norm`, with statistics for each channel, over all other axes.
/// All operands but `x` have one element for each channel.
BatchNormResult batch_norm(const Arg& x, const Arg& scale, const Arg& bias, const Arg& running_mean,
                           const Arg& running_variance, BatchNormOptions options = {});

}  // namespace troupe
