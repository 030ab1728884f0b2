#include <cmath>
#include <random>

#include <troupe/troupe.hpp>

#include "dataset.hpp"
#include "network.hpp"
#include "workloads.hpp"

namespace troupe::bench {
namespace {

Tensor glorot_weights(std::mt19937_64& random, std::int64_t inputs, std::int64_t outputs) {
  const float limit = std::sqrt(6.F / static_cast<float>(inputs + outputs));
  return Tensor::generate<float>({inputs, outputs}, [&](std::span<float> weights) {
    for (float& weight : weights) weight = std::uniform_real_distribution(-limit, limit)(random);
  });
}

/// The last row's logits by three loops. The biases are zero.
std::vector<double> expected_logits(const Tensor& request, const std::vector<Tensor>& layers) {
  const std::span pixels = request.values<float>().last(request.shape()[1]);
  std::vector<double> x(pixels.begin(), pixels.end());
  for (const Tensor& weights : layers) {
    std::vector<double> y(weights.shape()[1]);
    for (std::size_t i = 0; i < x.size(); ++i) {
      for (std::size_t j = 0; j < y.size(); ++j)
        y[j] += std::max(x[i], 0.0) * weights.values<float>()[(i * y.size()) + j];
    }
    x = y;
  }
  return x;
}

}  // namespace

Result serve_classifier(const Job& job) {
  constexpr std::int64_t rows = 1024;
  const Runtime runtime({.threads = job.threads});
  Network network = Network::of(job.workload);
  const std::int64_t features = network.side * network.side;
  const double multiply_adds = network.multiply_adds(false);
  const Tensor images = cli::load_dataset(cli::fashion_mnist_directory()).test.read(0, rows)[0];
  const Tensor pixels = Tensor::generate<float>({rows, features}, [&](std::span<float> out) {
    std::ranges::transform(images.values<std::uint8_t>().first(out.size()), out.begin(),
                           [](float pixel) { return pixel / 255; });
  });

  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, features});
  std::mt19937_64 random(job.seed());
  std::vector<Tensor> layers;
  Value logits = x;
  network.widths.push_back(Network::classes);
  for (const std::int64_t width : network.widths) {
    if (!layers.empty()) logits = relu(logits);
    layers.push_back(glorot_weights(random, logits.shape()[1], width));
    logits = matmul(logits, graph.constant(layers.back())) +
             graph.constant(Tensor::full({f32, {width}}, 0));
  }
  const Session session(runtime, graph);

  std::int64_t next_row = 0;
  const auto next_request = [&] {
    if (next_row + network.batch > rows) next_row = 0;
    next_row += network.batch;
    return pixels.rows(next_row - network.batch, next_row);
  };
  const Tensor first = next_request();
  const Tensor answer = session.run({{x, first}}, logits);
  check(std::ranges::equal(answer.values<float>().last(Network::classes),
                           expected_logits(first, layers),
                           [](double a, double b) { return std::abs(a - b) < 1e-4; }),
        "the logits are wrong");

  const auto predict = [&] { session.run({{x, next_request()}}, logits); };
  if (network.batch > 1) {
    const auto rate = [&] {
      return static_cast<double>(network.batch) / seconds_per_call(job.window(0.3), predict);
    };
    return with_share_of_peak(job, {"samples/s", in_windows(job, rate)}, multiply_adds);
  }
  std::vector<double> times(job.count(11'000));
  for (double& microseconds : times) {
    const Stopwatch::time_point start = Stopwatch::now();
    predict();
    microseconds = seconds_since(start) * 1e6;
  }
  times.erase(times.begin(), times.begin() + job.count(1000));
  return {"us/call", times, {{"p99", quantile(times, 0.99)}}};
}

}  // namespace troupe::bench
