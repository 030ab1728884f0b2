#pragma once

#include "tests/support/actors.hpp"

namespace troupe::test {

inline constexpr Tolerance rounding{1e-4, 1e-5};

/// A small network with a squared error. Each run of the loss calls `effect`.
struct Regression {
  explicit Regression(
      std::int64_t width = 3, std::function<void()> effect = [] {})
      : hidden(relu(nn::Dense(graph.scope("hidden"), 2, width)(tap(x, std::move(effect))))),
        loss(mse_loss(nn::Dense(graph.scope("out"), width, 1)(hidden), y)) {}

  /// There are 21 rows, so that the last batch leaves some ranks without a row.
  static Pipeline batches() {
    std::mt19937 random(1);
    const Record rows{random_tensor(random, {f32, {21, 2}}), random_tensor(random, {f32, {21, 1}})};
    return Pipeline::rows(rows).shuffle(21).batch(5);
  }

  NamedTensors variables_in(const Session& session) const {
    return session.variables().snapshot(graph.variables());
  }

  Graph graph = Graph({.seed = 1});
  Value x = graph.input("x", f32, {any_dim, 2});
  Value y = graph.input("y", f32, {any_dim, 1});
  Value hidden;
  Value loss;
};

}  // namespace troupe::test
