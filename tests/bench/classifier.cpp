#include "classifier.hpp"

#include <troupe/troupe.hpp>

#include "workloads.hpp"

namespace troupe::bench {

Result train_classifier(const Job& job) {
  Runtime runtime({.threads = job.threads});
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
  return {"samples/s", rates};
}

}  // namespace troupe::bench
