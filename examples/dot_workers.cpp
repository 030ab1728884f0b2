// Four workers share a graph, a session and a writer. Each adds its own variables and summary to
// the graph, while the others may already be running it.
#include <atomic>

#include <troupe/troupe.hpp>

#include "evidence.hpp"

using namespace troupe;

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: example-dot-workers LOGDIR\n";
    return 2;
  }
  Runtime runtime;
  const Graph graph;
  const Session session(runtime, graph);
  const SummaryWriter logs(runtime, argv[1]);
  logs.mark_start(0);  // Makes TensorBoard discard what was logged to this folder before.

  std::atomic<int> points = 0;
  const Supervisor team(runtime, {.max_restarts = 0});
  for (const auto* name : {"w0", "w1", "w2", "w3"}) {
    team.start(name, [&](Worker self) -> Task<> {
      const Graph own = graph.scope(self.name());
      const Variable x = own.variable("x", tensor({1.F, -2.F, 3.F}));
      const Variable y = own.variable("y", tensor({-1.F, 2.F, -3.F}));
      const Value dot = sum(x * y);
      summary::scalar(own, "Dot_Product", dot);

      const std::vector<Value> fetches{own.summaries(), dot};
      for (int step = 0; step < 10; ++step) {
        const std::vector<Tensor> results = co_await session.async_run(Feeds(), fetches);
        co_await logs.async_write(results[0], step);
        co_await logs.async_flush();
        if (results[1].item<float>() == -14) ++points;
      }
    });
  }
  team.join();
  logs.graph(graph);
  logs.flush();

  std::cout << points << " points of -14 are in " << argv[1] << '\n';
  Checks checks;
  checks.expect(points == 40, "each of four workers logs ten points");
  return checks.exit_status();
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
