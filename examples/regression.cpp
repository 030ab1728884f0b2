// Fits y = 2x - 1 with a layer, shuffled batches and the training loop.
#include <iostream>

#include <troupe/troupe.hpp>

using namespace troupe;

int main() {
  Runtime runtime;
  const Graph graph({.seed = 1});
  const Value x = graph.input("x", f32, {any_dim, 1});
  const Value y = graph.input("y", f32, {any_dim, 1});
  const nn::Dense line(graph.scope("line"), 1, 1);

  const Record rows{tensor({-1.F, 0.F, 1.F, 2.F}, {4, 1}), tensor({-3.F, -1.F, 1.F, 3.F}, {4, 1})};
  const Training training(runtime, graph, {.inputs = {x, y}, .loss = mse_loss(line(x), y)},
                          Pipeline::rows(rows).shuffle(4).batch(2),
                          {.optimizer = optim::Sgd{.rate = 0.1}, .epochs = 100});
  training.run();

  const VariableStore& weights = training.session().variables();
  std::cout.precision(3);
  std::cout << "slope " << weights.read(line.weights).item<float>() << ", intercept "
            << weights.read(line.bias).item<float>() << '\n';
}
