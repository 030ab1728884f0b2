#pragma once

#include <concepts>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe {
namespace detail {
std::vector<Value> gradients(const Arg& y, const std::vector<Value>& xs, const Value& weights);
}  // namespace detail

/// The gradient of the scalar `y` with respect to each of `xs`: zeros where `y` does not depend
/// on it. For a `y` of any shape, pass `weights` of that shape to get the gradients of
/// `sum(y * weights)`. Gradients are ordinary values, so they have gradients too.
template <std::derived_from<Value> V = Value>
std::vector<Value> gradients(const Arg& y, const std::vector<V>& xs, const Value& weights = {}) {
  return detail::gradients(y, std::vector<Value>(xs.begin(), xs.end()), weights);
}

/// Returns `x` unchanged, and stops gradients from flowing back through it.
Value stop_gradient(const Arg& x);

}  // namespace troupe
