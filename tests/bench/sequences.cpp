#include <cmath>
#include <numeric>
#include <random>

#include <troupe/troupe.hpp>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

Tensor uniform_tensor(std::mt19937_64& random, const Shape& shape, float limit) {
  return Tensor::generate<float>(shape, [&](std::span<float> out) {
    for (float& value : out) value = std::uniform_real_distribution(-limit, limit)(random);
  });
}

/// Times `answer(request)` for each of `requests`, which have many lengths, in one pass after
/// another. The values are the mean of each pass. `first_pass` compares the pass in which the
/// lengths are new with the later ones.
template <class Answer>
Result time_requests(const Job& job, const std::vector<Tensor>& requests, Answer answer) {
  std::vector<double> times;
  const auto pass = [&] {
    const Stopwatch::time_point begin = Stopwatch::now();
    for (const Tensor& request : requests) {
      const Stopwatch::time_point start = Stopwatch::now();
      answer(request);
      times.push_back(seconds_since(start) * 1e3);
    }
    return seconds_since(begin) * 1e3 / static_cast<double>(requests.size());
  };
  const double first = pass();
  std::vector<double> means(job.windows());
  for (double& mean : means) mean = pass();
  return {"ms/call",
          means,
          {{"p99", quantile(times, 0.99)}, {"first_pass", first / quantile(means, 0.5)}}};
}

/// A BERT encoder of MiniLM-L6's sizes, with a smaller vocabulary and random weights. It gives the
/// mean of the tokens' vectors.
Value encode(const Value& tokens, std::int64_t vocabulary, std::mt19937_64& random) {
  constexpr std::int64_t features = 384;
  constexpr std::int64_t heads = 12;
  const auto weights = [&](const Shape& shape) {
    return tokens.graph().constant(uniform_tensor(random, shape, 0.05F));
  };
  const auto dense = [&](const Value& x, std::int64_t outputs) {
    const Value product = matmul(x, weights({x.shape()[-1], outputs}));
    return product + weights({outputs});
  };
  const auto normalised = [&](const Value& x) {
    const Value scale = 1 + weights({features});
    return layer_norm(x, scale, weights({features}));
  };
  const auto by_head = [&](const Value& x) {
    return reshape(dense(x, features), {any_dim, heads, features / heads});
  };
  const Value words = gather(weights({vocabulary, features}), tokens);
  const Value positions = cumsum(full_like(tokens, 1), 0) - 1;
  Value x = normalised(words + gather(weights({512, features}), positions));
  for (int layer = 0; layer < 6; ++layer) {
    const auto [q, k, v] = std::array{by_head(x), by_head(x), by_head(x)};
    const Value mixed = attention(q, k, v, {.layout = HeadLayout::time_first});
    x = normalised(dense(flatten(mixed), features) + x);
    x = normalised(dense(gelu(dense(x, 4 * features)), features) + x);
  }
  return mean(x, 0);
}

/// The last hidden state of an LSTM without a bias, by plain loops.
std::vector<double> expected_state(const Tensor& request, const Tensor& input_weights,
                                   const Tensor& recurrent_weights) {
  const std::int64_t features = input_weights.shape()[0];
  const std::int64_t units = recurrent_weights.shape()[0];
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  std::vector<double> hidden(units);
  std::vector<double> cell(units);
  for (std::int64_t t = 0; t < request.shape()[1]; ++t) {
    std::vector<double> gates(4 * units);
    const auto add_product = [&](const auto& row, const Tensor& matrix) {
      const std::span weights = matrix.values<float>();
      for (std::size_t i = 0; i < weights.size(); ++i)
        gates[i % gates.size()] += row[i / gates.size()] * weights[i];
    };
    add_product(request.values<float>().subspan(t * features), input_weights);
    add_product(hidden, recurrent_weights);
    for (std::int64_t j = 0; j < units; ++j) {
      cell[j] = (logistic(gates[units + j]) * cell[j]) +
                (logistic(gates[j]) * std::tanh(gates[(2 * units) + j]));
      hidden[j] = logistic(gates[(3 * units) + j]) * std::tanh(cell[j]);
    }
  }
  return hidden;
}

bool is_close(double a, double b) { return std::abs(a - b) < 1e-4; }

}  // namespace

Result serve_mixed_lengths(const Job& job) {
  constexpr std::int64_t vocabulary = 1000;
  const Runtime runtime({.threads = job.threads});
  std::mt19937_64 random(job.seed());
  // Most sentences are short, and a few are several times as long.
  std::lognormal_distribution<double> length(std::log(30), 0.6);
  std::vector<Tensor> requests(job.count(300));
  for (Tensor& request : requests) {
    const auto count = std::clamp<std::int64_t>(std::llround(length(random)), 4, 256);
    request = Tensor::generate<std::int64_t>({count}, [&](std::span<std::int64_t> out) {
      for (std::int64_t& token : out) token = static_cast<std::int64_t>(random() % vocabulary);
    });
  }

  const Graph graph;
  const Value tokens = graph.input("tokens", i64, {any_dim});
  const Value embedding = encode(tokens, vocabulary, random);
  const Session session(runtime, graph);
  const auto answer = [&](const Tensor& request) {
    return session.run({{tokens, request}}, embedding);
  };
  answer(requests.front());
  const Result result = time_requests(job, requests, answer);

  // A session that has seen no other length, and that neither packs nor fuses, must agree.
  const Tensor wanted =
      Session(runtime, graph, {.optimize = false}).run({{tokens, requests.back()}}, embedding);
  const Tensor got = answer(requests.back());
  check(std::ranges::equal(got.values<float>(), wanted.values<float>(), is_close),
        "the embedding is wrong");
  return result;
}

Result serve_lstm(const Job& job) {
  constexpr std::int64_t features = 8;
  constexpr std::int64_t units = 64;
  const Runtime runtime({.threads = job.threads});
  std::mt19937_64 random(job.seed());
  std::vector<Tensor> requests(job.count(2000));
  // The requests share one tensor's memory, so that the peak memory is that of the runs.
  const Tensor series = uniform_tensor(random, {500, features}, 1);
  for (Tensor& request : requests) {
    const std::int64_t first = std::uniform_int_distribution(0, 250)(random);
    const std::int64_t steps = std::uniform_int_distribution(150, 250)(random);
    request = series.rows(first, first + steps).reshape({1, steps, features});
  }

  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, any_dim, features});
  const Tensor input_weights = uniform_tensor(random, {features, 4 * units}, 0.125F);
  const Tensor recurrent_weights = uniform_tensor(random, {units, 4 * units}, 0.125F);
  const Value output =
      lstm(matmul(x, graph.constant(input_weights)), graph.constant(recurrent_weights)).output;
  const Session session(runtime, graph);
  const auto answer = [&](const Tensor& request) { return session.run({{x, request}}, output); };

  const Tensor first = answer(requests.front());
  check(std::ranges::equal(first.values<float>().last(units),
                           expected_state(requests.front(), input_weights, recurrent_weights),
                           is_close),
        "the last state is wrong");
  return time_requests(job, requests, answer);
}

}  // namespace troupe::bench
