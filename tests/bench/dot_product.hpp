#pragma once

#include <troupe/troupe.hpp>

namespace troupe::bench {

/// The smallest useful graph, which shows what the engine itself costs.
struct DotProduct {
  static constexpr float answer = -14;

  Feeds feeds() const { return {{x, tensor({1.F, -2.F, 3.F})}, {y, tensor({-1.F, 2.F, -3.F})}}; }

  Graph graph;
  Value x = graph.input("x", f32, {3});
  Value y = graph.input("y", f32, {3});
  Value dot = sum(x * y);
};

}  // namespace troupe::bench
