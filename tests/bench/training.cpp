#include <atomic>
#include <thread>

#include <troupe/troupe.hpp>

#include "dataset.hpp"
#include "network.hpp"
#include "workloads.hpp"

namespace troupe::bench {
namespace {

Value logits_of(const Value& images, const Network& network) {
  const Graph graph = images.graph();
  Value x = slice(images, {{1, 0, network.side}, {2, 0, network.side}});
  x = unsqueeze(cast(x, f32) * (1.0 / 255), -1);
  int layers = 0;
  const auto next_scope = [&] { return graph.scope("layer" + std::to_string(layers++)); };
  for (const std::int64_t filters : network.filters) {
    const nn::Conv2d layer(next_scope(), x.shape()[-1], filters, {3, 3}, {.padding = {1, 1}});
    x = max_pool2d(relu(layer(x)));
  }
  x = flatten(x);
  for (const std::int64_t width : network.widths)
    x = relu(nn::Dense(next_scope(), x.shape()[-1], width)(x));
  return nn::Dense(next_scope(), x.shape()[-1], Network::classes)(x);
}

/// A classifier of Fashion-MNIST, and the stage that brings its shuffled batches. Under mpirun, the
/// ranks divide each batch.
struct ClassifierTraining {
  explicit ClassifierTraining(const Job& job)
      : runtime({.threads = job.threads}),
        network(Network::of(job.workload)),
        graph({.seed = job.seed()}),
        batches(team, "train",
                Pipeline::rows(data.train)
                    .shuffle(data.train.size(), job.seed())
                    .batch(network.batch, {.drop_remainder = true})
                    .repeat()
                    .prefetch(4)) {
    cluster.share(session, batches);
    batches.start();
  }

  /// Gives the loss.
  Task<float> step() const {
    const Record batch = co_await batches.async_pop();
    Feeds feeds{{images, batch[0]}, {labels, batch[1]}};
    const std::vector<Tensor> results = co_await session.async_run(std::move(feeds), fetches);
    co_return results[0].item<float>();
  }

  double test_accuracy() const {
    constexpr std::int64_t rows = 100;
    const Value hits = sum(cast(equal(argmax(logits, 1), labels), f32));
    double total = 0;
    for (std::int64_t row = 0; row < data.test.size(); row += rows) {
      const Record part = data.test.read(row, row + rows);
      const Feeds feeds{{images, part[0]}, {labels, part[1]}};
      total += session.run(feeds, hits).item<float>();
    }
    return total / static_cast<double>(data.test.size());
  }

  Runtime runtime;
  Cluster cluster{runtime};
  Network network;
  Dataset data = cli::load_dataset(cli::fashion_mnist_directory());
  Graph graph;
  Value images = graph.input("images", u8, {any_dim, 28, 28});
  Value labels = graph.input("labels", i64, {any_dim});
  Value logits = logits_of(images, network);
  Value loss = cross_entropy(logits, labels);
  optim::Optimizer adam{graph.scope("adam"), graph.trainable_variables(),
                        optim::Adam{.rate = 1e-3}};
  std::vector<Value> fetches{loss, adam.minimize(loss)};
  Session session{runtime, graph};
  Supervisor team{runtime, {.max_restarts = 0}};
  InputStage batches;
};

}  // namespace

Result train_classifier(const Job& job) {
  constexpr int steps_to_learn = 30;
  const ClassifierTraining training(job);
  std::vector<double> rates;
  training.team.start("trainer", [&](Worker /*self*/) -> Task<> {
    float loss = 0;
    for (int i = 0; i < steps_to_learn; ++i) loss = co_await training.step();
    std::int64_t steps = steps_to_learn;
    for (int i = 0; i <= job.windows(); ++i) {
      const Stopwatch::time_point start = Stopwatch::now();
      for (std::int64_t step = 0; step < steps; ++step) loss = co_await training.step();
      const double pace = static_cast<double>(steps) / seconds_since(start);
      if (i > 0) rates.push_back(pace * static_cast<double>(training.network.batch));
      // All ranks must take as many steps in the next window.
      const Tensor agreed = co_await training.cluster.async_broadcast(scalar(pace), 0);
      steps = 1 + static_cast<std::int64_t>(agreed.item<double>() * job.window(0.5).count());
    }
    check(loss < 1.5F, "the loss did not fall");
  });
  training.team.join();
  if (const int ranks = training.cluster.size(); ranks > 1)
    return {"samples/s", rates, {{"rank", training.cluster.rank()}, {"ranks", ranks}}};
  return with_share_of_peak(job, {"samples/s", rates}, training.network.multiply_adds(true));
}

Result test_classifier(const Job& job) {
  const ClassifierTraining training(job);
  const std::int64_t epochs = training.network.filters.empty() ? 5 : 1;
  const std::int64_t steps =
      job.count(epochs * (training.data.train.size() / training.network.batch));
  training.team.start("trainer", [&](Worker /*self*/) -> Task<> {
    for (std::int64_t i = 0; i < steps; ++i) co_await training.step();
  });
  training.team.join();
  const double accuracy = training.test_accuracy();
  check(accuracy > (job.is_brief ? 0.6 : 0.85), "it has not learned");
  return {"accuracy", {accuracy}};
}

Result serve_beside_training(const Job& job) {
  constexpr std::chrono::milliseconds pause{1};  // So that requests come at any point of a step.
  std::atomic<bool> is_done = false;
  std::atomic<std::int64_t> steps = 0;
  const ClassifierTraining training({"cnn", job.threads, job.trial});
  const Graph graph;
  const Value image = graph.input("image", u8, {1, 28, 28});
  const Value logits = logits_of(image, Network::of("serve"));
  const Session session(training.runtime, graph);
  const Feeds feeds{{image, training.data.test.read(0, 1)[0]}};
  const Tensor expected = session.run(feeds, logits);
  const auto is_right = [&](const Tensor& got) {
    return std::ranges::equal(got.bytes(), expected.bytes());
  };

  training.team.start("trainer", [&](Worker /*self*/) -> Task<> {
    for (; !is_done; ++steps) co_await training.step();
  });
  // A worker's time runs from when its request was due, so it includes waiting for a thread.
  std::vector<double> awaited(job.count(2000));
  const Supervisor clients(training.runtime, {.max_restarts = 0});
  clients.start("client", [&](Worker self) -> Task<> {
    for (double& milliseconds : awaited) {
      const Stopwatch::time_point due = self.now() + pause;
      co_await self.async_sleep(pause);
      const Tensor answer = co_await session.async_run(feeds, logits);
      milliseconds = seconds_since(due) * 1e3;
      check(is_right(answer), "a request got a wrong answer");
    }
  });
  clients.join();
  std::vector<double> blocked(awaited.size());
  for (double& milliseconds : blocked) {
    std::this_thread::sleep_for(pause);
    const Stopwatch::time_point start = Stopwatch::now();
    check(is_right(session.run(feeds, logits)), "a request got a wrong answer");
    milliseconds = seconds_since(start) * 1e3;
  }
  const std::int64_t steps_beside_requests = steps;
  is_done = true;
  training.team.join();
  // The requests take over four seconds. A brief run may be over before a busy machine's first
  // step.
  check(job.is_brief || steps_beside_requests >= 10, "the requests starved the training");
  return {"ms",
          awaited,
          {{"p99", quantile(awaited, 0.99)},
           {"blocking_median", quantile(blocked, 0.5)},
           {"blocking_p99", quantile(blocked, 0.99)}}};
}

}  // namespace troupe::bench
