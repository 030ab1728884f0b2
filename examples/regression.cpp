// Fits y = 2x - 1 with a layer, shuffled batches and an optimizer.
#include <iostream>

#include <troupe/troupe.hpp>

using namespace troupe;

int main() {
  Runtime runtime;
  const Graph graph({.seed = 1});
  const Value x = graph.input("x", f32, {any_dim, 1});
  const Value y = graph.input("y", f32, {any_dim, 1});
  const nn::Dense line(graph.scope("line"), 1, 1);
  const optim::Optimizer sgd(graph.scope("sgd"), graph.trainable_variables(),
                             optim::Sgd{.rate = 0.1});
  const Value step = sgd.minimize(mse_loss(line(x), y));
  const Session session(runtime, graph);

  const Supervisor team(runtime);
  const Record rows{tensor({-1.F, 0.F, 1.F, 2.F}, {4, 1}), tensor({-3.F, -1.F, 1.F, 3.F}, {4, 1})};
  const Queue batches = start_batches(runtime, team, rows, {.batch_size = 2, .epochs = 100});
  team.start("trainer", [&](Worker /*self*/) -> Task<> {
    for (int i = 0; i < 200; ++i) {
      const Record batch = co_await batches.async_pop();
      const Feeds feeds{{x, batch[0]}, {y, batch[1]}};
      co_await session.async_run(feeds, step);
    }
  });
  team.join();

  std::cout.precision(3);
  std::cout << "slope " << session.variables().read(line.weights).item<float>() << ", intercept "
            << session.variables().read(line.bias).item<float>() << '\n';
}
