// troupe-bench-gpu [--brief]: the two comparisons that docs/gpu.md defines, as a JSON line each.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <functional>

#include <troupe/autodiff.hpp>
#include <troupe/init.hpp>
#include <troupe/ops.hpp>
#include <troupe/optim.hpp>
#include <troupe/runtime.hpp>
#include <troupe/session.hpp>

#include "classifier.hpp"

namespace {

using namespace troupe;
using Action = std::function<void()>;

void require(bool holds, const char* fault) {
  if (!holds) throw std::runtime_error(fault);
}

/// The median seconds that each of two actions takes. They take turns, after a round to warm up.
std::array<double, 2> time_in_turns(int rounds, int calls, const std::array<Action, 2>& actions) {
  std::array<std::vector<double>, 2> times;
  for (int round = -1; round < rounds; ++round) {
    for (std::size_t i = 0; i < actions.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) actions[i]();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (round >= 0) times[i].push_back(taken.count() / calls);
    }
  }
  for (std::vector<double>& all : times) std::ranges::sort(all);
  return {times[0][rounds / 2], times[1][rounds / 2]};
}

std::shared_ptr<float> on_gpu(const Tensor& values) {
  void* memory = nullptr;
  require(cudaMalloc(&memory, values.bytes().size()) == cudaSuccess, "cudaMalloc has failed");
  std::shared_ptr<float> held(static_cast<float*>(memory), cudaFree);
  require(cudaMemcpy(memory, values.bytes().data(), values.bytes().size(),
                     cudaMemcpyHostToDevice) == cudaSuccess,
          "cudaMemcpy has failed");
  return held;
}

/// Both sides have their operands on the GPU, and bring back the first row of each product.
void time_product(const Runtime& runtime, bool is_brief) {
  const int side = is_brief ? 128 : 8192;
  const Graph graph;
  const Variable a = graph.variable("a", {f32, {side, side}}, init::uniform(-1, 1));
  const Variable b = graph.variable("b", {f32, {side, side}}, init::uniform(-1, 1));
  const Value first_row = slice(matmul(a, b), {{.axis = 0, .end = 1}});
  const Session session(runtime, graph, {.device = Device::cuda()});

  const auto bare_a = on_gpu(session.variables().read(a));
  const auto bare_b = on_gpu(session.variables().read(b));
  const auto bare_c = on_gpu(session.variables().read(a));
  cublasHandle_t handle = nullptr;
  require(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS, "cublasCreate has failed");
  const std::shared_ptr<void> in_the_end(nullptr, [=](void*) { cublasDestroy(handle); });
  std::vector<float> wanted(side);
  const auto bare = [&] {
    const float one = 1;
    const float zero = 0;
    require(
        cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, bare_b.get(), side,
                    bare_a.get(), side, &zero, bare_c.get(), side) == CUBLAS_STATUS_SUCCESS &&
            cudaMemcpy(wanted.data(), bare_c.get(), side * sizeof(float), cudaMemcpyDeviceToHost) ==
                cudaSuccess,
        "cuBLAS has failed");
  };
  Tensor got;
  const auto [ours, theirs] =
      time_in_turns(is_brief ? 1 : 9, 4, {[&] { got = session.run({}, first_row); }, bare});
  require(std::ranges::equal(got.values<float>(), wanted,
                             [](float x, float y) { return std::abs(x - y) < 2e-3; }),
          "the products differ");
  const double teraflop = 2e-12 * std::pow(side, 3);
  fmt::print(
      R"({{"workload":"product","tflops":{:.4g},"cublas_tflops":{:.4g},"ratio":{:.3f},"goal":0.95}})"
      "\n",
      teraflop / ours, teraflop / theirs, theirs / ours);
}

/// A whole step of the MLP of `troupe train`: the upload, the gradients, Adam, and the loss back.
void time_step(const Runtime& runtime, bool is_brief) {
  constexpr std::int64_t batch = 32;
  const auto counting = []<class T>(const Shape& shape, T period) {
    return Tensor::generate<T>(shape, [=](auto out) {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = i % period;
    });
  };
  const Graph graph;
  const cli::Classifier network(graph, "mlp", {u8, {28, 28}}, 10);
  const Value loss = cross_entropy(network.logits, network.labels);
  const optim::Optimizer adam(graph.scope("adam"), graph.trainable_variables(),
                              optim::Adam{.rate = 1e-5});
  const std::vector<Value> fetches{loss, adam.minimize(loss)};
  const Feeds feeds{{network.features, counting({batch, 28, 28}, std::uint8_t{251})},
                    {network.labels, counting({batch}, std::int64_t{10})}};

  std::array<float, 2> losses{};
  const auto stepper = [&](bool replay) -> Action {
    const Session session(runtime, graph, {.device = Device::cuda(), .replay = replay});
    return [&, session, replay] {
      losses.at(replay ? 0 : 1) = session.run(feeds, fetches)[0].item<float>();
    };
  };
  const auto [replayed, singly] =
      time_in_turns(is_brief ? 1 : 9, is_brief ? 3 : 1000, {stepper(true), stepper(false)});
  require(std::abs(losses[0] - losses[1]) < 1e-3, "the losses differ");
  fmt::print(R"({{"workload":"step","us":{:.1f},"one_by_one_us":{:.1f},"ratio":{:.3f},"goal":2}})"
             "\n",
             1e6 * replayed, 1e6 * singly, singly / replayed);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const bool is_brief = argc == 2 && std::string_view(argv[1]) == "--brief";
    require(argc == 1 || is_brief, "the only option is --brief");
    const Runtime runtime({.threads = 2});
    time_product(runtime, is_brief);
    time_step(runtime, is_brief);
  } catch (const std::exception& error) {
    fmt::print(stderr, "troupe-bench-gpu: {}\n", error.what());
    return 1;
  }
}
