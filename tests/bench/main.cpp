// troupe-bench WORKLOAD [--threads N] [--trial K]
//
// Runs one workload through the public API, checks its result, and prints one line of JSON.
// docs/performance.md defines the workloads.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <span>

#include <troupe/troupe.hpp>

#include "classifier.hpp"

namespace {

using namespace troupe;
using Stopwatch = std::chrono::steady_clock;

struct Job {
  std::string workload;
  int threads = 1;
  int trial = 0;
};

struct UsageError : std::runtime_error {
  UsageError() : std::runtime_error("usage: troupe-bench mlp|cnn [--threads N] [--trial K]") {}
};

Job parse(std::span<char*> arguments) {
  if (arguments.size() % 2 != 1) throw UsageError();
  Job job{arguments[0]};
  for (std::size_t i = 1; i < arguments.size(); i += 2) {
    const std::string_view flag = arguments[i];
    const std::string_view text = arguments[i + 1];
    int& value = flag == "--threads" ? job.threads : job.trial;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if ((flag != "--threads" && flag != "--trial") || error != std::errc() || end != text.end())
      throw UsageError();
  }
  if ((job.workload != "mlp" && job.workload != "cnn") || job.threads < 1 || job.trial < 0)
    throw UsageError();
  return job;
}

std::int64_t process_status(std::string_view field) {
  std::ifstream status("/proc/self/status");
  std::int64_t value = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> value;
  }
  return value;
}

/// Samples a second in each of five windows, after a first step and a window of warm-up.
std::vector<double> train(Runtime& runtime, const Job& job) {
  constexpr int windows = 5;
  constexpr std::chrono::milliseconds window{500};
  const std::int64_t batch_size = job.workload == "cnn" ? 64 : 128;
  const auto seed = static_cast<std::uint64_t>(job.trial);
  const cli::Dataset data = cli::load_dataset(cli::fashion_mnist_directory());

  const Graph graph({.seed = seed});
  const cli::Classifier classifier(graph, job.workload, data);
  const Value loss = cross_entropy(classifier.logits, classifier.labels);
  const optim::Optimizer adam(graph.scope("adam"), graph.trainable_variables(),
                              optim::Adam{.rate = 1e-3});
  const std::vector<Value> fetches{loss, adam.minimize(loss)};
  const Session session(runtime, graph);

  std::vector<double> rates;
  const Supervisor team(runtime, {.max_restarts = 0});
  const InputStage batches(team, "train",
                           Pipeline::rows({data.train.features, data.train.labels})
                               .shuffle(data.train.rows(), seed)
                               .batch(batch_size, {.drop_remainder = true})
                               .repeat()
                               .prefetch(4));
  batches.start();
  const auto step = [&]() -> Task<float> {
    const Record batch = co_await batches.async_pop();
    Feeds feeds{{classifier.features, batch[0]}, {classifier.labels, batch[1]}};
    const std::vector<Tensor> results = co_await session.async_run(std::move(feeds), fetches);
    co_return results[0].item<float>();
  };
  team.start("trainer", [&](Worker /*self*/) -> Task<> {
    co_await step();
    for (int i = 0; i <= windows; ++i) {
      const Stopwatch::time_point start = Stopwatch::now();
      std::int64_t samples = 0;
      for (; Stopwatch::now() - start < window; samples += batch_size) co_await step();
      const std::chrono::duration<double> elapsed = Stopwatch::now() - start;
      if (i > 0) rates.push_back(static_cast<double>(samples) / elapsed.count());
    }
    const float last_loss = co_await step();
    if (!(last_loss < 1.5F)) throw std::runtime_error("the loss did not fall");
  });
  team.join();
  return rates;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Job job = parse(std::span(argv, argc).subspan(1));
    Runtime runtime({.threads = job.threads});
    std::vector<double> rates = train(runtime, job);
    std::ranges::sort(rates);
    fmt::print(
        R"({{"workload": "{}", "peer": "troupe", "version": "{}", "threads": {}, "value": {:.1f}, )"
        R"("unit": "samples/s", "peak_threads": {}, "peak_rss_mb": {:.1f}, "min": {:.1f}, "max": {:.1f}}})"
        "\n",
        job.workload, version(), job.threads, rates[rates.size() / 2], process_status("Threads:"),
        static_cast<double>(process_status("VmHWM:")) / 1024, rates.front(), rates.back());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe-bench: %s\n", error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}
