// Four supervised workers share one session, and each logs its own curve under runs/dot.
#include <troupe/troupe.hpp>
using namespace troupe;

int main() {
  Runtime runtime;  // It starts as many threads as this process was granted CPUs.
  Graph graph;
  const Value x = graph.input("x", f32, {3});
  const Value y = graph.input("y", f32, {3});
  const Value dot = sum(x * y);

  Session session(runtime, graph);
  SummaryWriter logs(runtime, "runs/dot");
  logs.graph(graph);

  Supervisor team(runtime, {.strategy = Strategy::one_for_one});
  for (const auto* name : {"w0", "w1", "w2", "w3"}) {
    team.start(name, [&](Worker self) -> Task<> {
      SummaryWriter log = logs.run(self.name());
      const Feeds feeds{{x, tensor({1.F, -2.F, 3.F})}, {y, tensor({-1.F, 2.F, -3.F})}};
      for (int step = 0; step < 10; ++step) {
        const Tensor result = co_await session.async_run(feeds, dot);
        co_await log.async_scalar("dot_product", result.item<float>(), step);  // -14
      }
    });
  }
  team.join();  // Waits for the workers and flushes the logs. It throws if a worker kept failing.
}
