// Shows that thousands of trainings and summary writers add no threads, open descriptors or memory.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include <troupe/troupe.hpp>

#include "evidence.hpp"

using namespace troupe;
namespace fs = std::filesystem;

constexpr int total = 2000;
constexpr int at_a_time = 200;

/// Fits y = 2x, with a graph, a session and a writer of its own.
Task<float> train(const Runtime& runtime, fs::path logdir) {
  const Graph graph;
  const Value x = graph.constant(tensor({-1.F, 1.F}, {2, 1}));
  const nn::Dense line(graph.scope("line"), 1, 1);
  const Value loss = mse_loss(line(x), x * 2);
  const optim::Optimizer sgd(graph.scope("sgd"), graph.trainable_variables(),
                             optim::Sgd{.rate = 0.25});
  const std::vector<Value> fetches{summary::scalar(graph, "loss", loss), sgd.minimize(loss)};

  const Session session(runtime, graph);
  const SummaryWriter logs(runtime, logdir);
  for (int step = 0; step < 10; ++step) {
    const std::vector<Tensor> results = co_await session.async_run(Feeds(), fetches);
    co_await logs.async_write(results[0], step);
  }
  co_await logs.async_flush();
  const Tensor slope = co_await session.variables().async_read(line.weights);
  co_return slope.item<float>();
}

/// Runs `at_a_time` trainings at once, and returns how many found the slope.
int train_together(const Runtime& runtime, const fs::path& logdir) {
  std::atomic<int> fitted = 0;
  const Supervisor team(runtime, {.max_restarts = 0});
  for (int i = 0; i < at_a_time; ++i) {
    team.start(std::to_string(i), [&](Worker self) -> Task<> {
      const float slope = co_await train(runtime, logdir / self.name());
      if (slope > 1.99F && slope < 2.01F) ++fitted;
    });
  }
  team.join();
  return fitted;
}

int main() {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = std::min<rlim_t>(descriptors.rlim_max, 1024);
  Checks checks;
  checks.expect(::setrlimit(RLIMIT_NOFILE, &descriptors) == 0, "descriptors are limited");
  const fs::path root = "runs/many-writers-" + std::to_string(::getpid());

  Runtime runtime;
  int fitted = 0;
  std::vector<std::size_t> threads;
  std::vector<std::int64_t> kilobytes;
  for (int done = at_a_time; done <= total; done += at_a_time) {
    fitted += train_together(runtime, root / std::to_string(done));
    runtime.memory().trim();
    threads.push_back(thread_names().size());
    kilobytes.push_back(resident_kilobytes());
    std::cout << done << " trainings: " << threads.back() << " threads, " << kilobytes.back()
              << " kB resident\n";
  }
  checks.expect(fitted == total, "every training converges");
  // Over all the later trainings, 3,000 kB allows less than 2 kB of growth for each.
  checks.expect(kilobytes.back() < kilobytes[1] + 3000, "memory is flat");

  std::vector<SummaryWriter> writers;
  for (int i = 0; i < total; ++i) {
    writers.emplace_back(runtime, root / "open" / std::to_string(i)).scalar("n", i, 0);
    writers.back().flush();
  }
  threads.push_back(thread_names().size());
  const auto files = std::ranges::count_if(fs::recursive_directory_iterator(root),
                                           [](const auto& file) { return file.is_regular_file(); });
  std::cout << writers.size() << " writers open with at most " << descriptors.rlim_cur
            << " descriptors: " << threads.back() << " threads, " << files << " event files\n";
  checks.expect(std::ranges::max(threads) == threads[0], "threads stay constant");
  checks.expect(files == 2L * total, "every writer has its file");
  fs::remove_all(root);
  return checks.exit_status();
}
