#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe::testkit {

/// The defaults depend on the precision: that of f32 if an input or the result is, else of f64.
struct GradientCheckOptions {
  /// How far each element is moved both ways, times its size if that is over 1: 1e-2 or 1e-6.
  std::optional<double> step;
  /// A derivative may be off by this, times its size if that is over 1: 5e-3 or 1e-6.
  std::optional<double> tolerance;
};

/// Whether the gradients of `function`, at the point `inputs`, agree with central differences: for
/// each element of its result and each of each floating-point input, up to 4,194,304 pairs. Keep
/// the point away from kinks. A failure names the first pair that differs.
testing::AssertionResult gradients_match(
    const std::function<Value(const std::vector<Value>&)>& function,
    const std::vector<Tensor>& inputs, const GradientCheckOptions& options = {});

}  // namespace troupe::testkit
