// Training and validation inputs take turns, and the graph grows after it has been run.
#include <cmath>

#include <troupe/troupe.hpp>

#include "evidence.hpp"

using namespace troupe;

/// A pipeline of `count` points on the line y = 3x + 1.
Pipeline points(std::int64_t count) {
  const Tensor xs = Tensor::generate<float>({count, 1}, [](std::span<float> out) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = std::sin(static_cast<float>(i));
  });
  return Pipeline::rows({xs}).map(
      [](const Record& row) { return Record{row[0], tensor({(3 * row[0].item<float>()) + 1})}; });
}

int main() {
  Runtime runtime;
  const Graph graph({.seed = 1});
  const Value x = graph.input("x", f32, {any_dim, 1});
  const Value y = graph.input("y", f32, {any_dim, 1});
  const nn::Dense line(graph.scope("line"), 1, 1);
  const Value miss = line(x) - y;
  const Value step =
      optim::Optimizer(graph.scope("sgd"), graph.trainable_variables(), optim::Sgd{.rate = 0.1})
          .minimize(mean(square(miss)));
  const Session session(runtime, graph);
  const auto run_next = [&](const InputStage& stage, const Value& fetch) {
    const Record batch = stage.pop();
    return session.run({{x, batch[0]}, {y, batch[1]}}, fetch);
  };

  const InputStage train(runtime, "train", points(64).shuffle(64).repeat().batch(8).prefetch(4));
  const InputStage validate(runtime, "validate", points(30).batch(10));
  Cluster(runtime).share(session, train);  // Under mpirun, the ranks divide each training batch.
  Checks checks;
  float before = INFINITY;
  for (int round = 1; round <= 4; ++round) {
    train.start();  // After a pause, the stage continues with the next batch.
    for (int i = 0; i < 20; ++i) run_next(train, step);
    train.pause();

    // This adds a variable and ops to a graph that the session has already run.
    const Variable worst =
        graph.scope("round" + std::to_string(round)).variable("worst", scalar(0.F));
    const Value note_worst = assign(worst, maximum(worst, max(abs(miss))));
    validate.start();
    for (int batch = 0; batch < 3; ++batch) run_next(validate, note_worst);
    validate.stop();

    const auto now = session.variables().read(worst).item<float>();
    std::cout << "round " << round << ": " << graph.variables().size()
              << " variables, largest validation error " << now << '\n';
    checks.expect(now > 0 && now < before, "each round validates better than the last");
    before = now;
  }
  std::cout << to_string(*runtime.snapshot().find("train"));
  checks.expect(before < 0.01F, "the line is found");
  return checks.exit_status();
}
