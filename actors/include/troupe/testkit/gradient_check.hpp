#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe::testkit {

/// The defaults depend on the precision. The check counts as f32 if any input or the result is f32,
/// and as f64 otherwise.
struct GradientCheckOptions {
  /// Each input element `x` is moved by `step * max(1, |x|)` in both directions. The default is
  /// 1e-2 for f32 and 1e-6 for f64.
  std::optional<double> step{};
  /// A gradient may differ from the measured derivative `d` by `tolerance * max(1, |d|)`. The
  /// default is 5e-3 for f32 and 1e-6 for f64.
  std::optional<double> tolerance{};
};

/// Checks the gradients of `function` at the point `inputs` against central differences. It checks
/// the derivative of every element of the result by every element of each floating-point input, and
/// fails if there are over 4,194,304 such pairs. A failure names the first pair that differs. Keep
/// the point away from places where the function is not smooth, such as 0 for `relu`.
testing::AssertionResult gradients_match(
    const std::function<Value(const std::vector<Value>&)>& function,
    const std::vector<Tensor>& inputs, const GradientCheckOptions& options = {});

}  // namespace troupe::testkit
