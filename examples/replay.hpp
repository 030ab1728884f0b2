#pragma once

#include <cmath>
#include <iomanip>
#include <sstream>

#include <troupe/testkit.hpp>

struct ReplayedTraining {
  /// An FNV-1a hash of the messages' trace and of every byte of the weights.
  std::string digest() const {
    std::uint64_t hash = trace;
    for (const auto& [name, tensor] : weights) {
      for (const std::byte byte : tensor.bytes())
        hash = (hash ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001B3U;
    }
    std::ostringstream text;
    text << std::hex << std::setfill('0') << std::setw(16) << hash;
    return text.str();
  }

  std::int64_t messages;
  std::int64_t restarts;
  double loss;
  std::uint64_t trace;
  troupe::NamedTensors weights;
};

/// Fits a sine wave with four asynchronous workers that crash at random. `seed` decides only the
/// order of events and the crashes.
inline ReplayedTraining train_on_a_stage(std::uint64_t seed) {
  using namespace troupe;
  const auto column = [](auto function) {
    return Tensor::generate<float>({64, 1}, [&](std::span<float> out) {
      for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = function((static_cast<float>(i) / 16) - 2);
    });
  };
  const Record rows{column([](float x) { return x; }),
                    column([](float x) { return std::sin(2 * x); })};

  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 1});
  const Value y = graph.input("y", f32, {any_dim, 1});
  const Value hidden = tanh(nn::Dense(graph.scope("hidden"), 1, 16)(x));
  const Value loss = mse_loss(nn::Dense(graph.scope("output"), 16, 1)(hidden), y);

  // The returned weights outlive the stage, which would report them as leaked.
  testkit::Stage stage({.seed = seed, .check_leaks = false});
  stage.faults().crash("training/team/workers/*", testkit::by_chance(0.02));
  const Training training(stage.runtime(), graph,
                          {.inputs = {x, y}, .loss = loss, .metrics = {{"loss", loss}}},
                          Pipeline::rows(rows).shuffle(64).batch(32),
                          {.optimizer = optim::Adam{.rate = 0.01},
                           .epochs = 60,
                           .workers = 4,
                           .async = true,
                           .validation = Pipeline::rows(rows).batch(64),
                           .logdir = "runs/replay",
                           .supervisor = {.max_restarts = 1000, .name = "training"}});
  const TrainingStatus status = training.run();
  return {stage.steps(), status.restarts, status.metrics.at("loss"), stage.digest(),
          training.session().variables().snapshot(graph.trainable_variables())};
}
