#include <ctime>
#include <thread>

#include <troupe/troupe.hpp>

#include "workloads.hpp"

namespace troupe::bench {

Result reduce_over_ranks(const Job& job) {
  constexpr std::int64_t parameters_of_cnn = 421'642;
  const Runtime runtime({.threads = job.threads});
  const Cluster cluster(runtime);
  const Supervisor team(runtime, {.max_restarts = 0});
  const auto microseconds_for = [&](std::int64_t elements, std::int64_t calls) {
    const Tensor ones = Tensor::full({f32, {elements}}, 1);
    return in_windows(job, [&] {
      const Stopwatch::time_point start = Stopwatch::now();
      team.start("caller", [&](Worker /*self*/) -> Task<> {
        for (std::int64_t i = 0; i < calls; ++i) {
          const Tensor sum = co_await cluster.async_all_reduce(ones, ReduceOp::sum);
          check(sum.values<float>().back() == static_cast<float>(cluster.size()), "a sum is wrong");
        }
      });
      team.join();
      return seconds_since(start) * 1e6 / static_cast<double>(calls);
    });
  };
  const std::vector<double> small = microseconds_for(1, job.count(5000));
  const std::vector<double> large = microseconds_for(parameters_of_cnn, job.count(500));

  // Rank 0 waits for the others.
  const std::clock_t cpu_before = std::clock();
  const Stopwatch::time_point start = Stopwatch::now();
  if (cluster.rank() > 0) std::this_thread::sleep_for(job.window(5));
  cluster.barrier();
  const double cpu = static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC;
  return {"us/call",
          small,
          {{"large_us", quantile(large, 0.5)},
           {"waiting_cpu", cpu / seconds_since(start)},
           {"rank", cluster.rank()},
           {"ranks", cluster.size()}}};
}

}  // namespace troupe::bench
