// Shows that a job which was granted one CPU computes on one thread, however many the machine has.
#include <chrono>
#include <cstdlib>
#include <ctime>

#include <troupe/troupe.hpp>

#include "evidence.hpp"

using namespace troupe;

/// Uses four workers, an input stage, a summary writer and checkpoints. None of them owns a thread.
TrainingStatus train_a_network(const Runtime& runtime) {
  const Graph graph({.seed = 1});
  const Value images = graph.input("images", f32, {any_dim, 28, 28, 1});
  const Value labels = graph.input("labels", i32, {any_dim});
  const nn::Conv2d first(graph.scope("first"), 1, 16, {3, 3});
  const nn::Conv2d second(graph.scope("second"), 16, 32, {3, 3});
  const nn::Dense output(graph.scope("output"), 32, 2);
  const Value features = relu(second(max_pool2d(relu(first(images)), {.window = {2, 2}})));
  const Value loss = cross_entropy(output(mean(features, {1, 2})), labels);

  // Odd images are striped, and even ones are plain.
  const Tensor pixels = Tensor::generate<float>({256, 28, 28, 1}, [](std::span<float> out) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = (i / 784) % 2 == 1 && i % 2 == 1 ? 0 : 1;
  });
  const Tensor classes = Tensor::generate<int>({256}, [](std::span<int> out) {
    for (int i = 0; i < 256; ++i) out[i] = i % 2;
  });
  const std::filesystem::path logdir = "runs/thread-budget";
  std::filesystem::remove_all(logdir);
  return Training(
             runtime, graph, {.inputs = {images, labels}, .loss = loss},
             Pipeline::rows({pixels, classes}).shuffle(256).batch(32),
             {.optimizer = optim::Adam{.rate = 0.01}, .epochs = 5, .workers = 4, .logdir = logdir})
      .run();
}

const char* purpose_of(const std::string& thread) {
  if (thread.starts_with("troupe-cpu-")) return "runs every op, kernel, worker, queue and timer";
  if (thread == "troupe-file") return "waits for the disk, for logs and checkpoints";
  return "is this program's own";
}

int main() {
  ::setenv("PBS_NUM_PPN", "1", 1);  // As Torque does for a job with ppn=1.
  ::unsetenv("TROUPE_THREADS");
  const Runtime runtime;

  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  const TrainingStatus status = train_a_network(runtime);
  const double cpu = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;

  std::cout.precision(2);
  std::cout << "budget: " << runtime.threads() << ", from " << runtime.threads_source() << '\n'
            << status.step << " steps to a loss of " << status.loss << ", on " << cpu / wall.count()
            << " CPUs\n";
  int compute_threads = 0;
  for (const std::string& name : thread_names()) {
    std::cout << name << ' ' << purpose_of(name) << '\n';
    if (name.starts_with("troupe-cpu-")) ++compute_threads;
  }
  Checks checks;
  checks.expect(compute_threads == 1, "one thread computes");
  checks.expect(thread_names().size() == 3, "there is no hidden thread");
  checks.expect(status.loss < 0.1, "the network learns");
  return checks.exit_status();
}
