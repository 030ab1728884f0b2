#include <atomic>

#include <troupe/troupe.hpp>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

/// The cost of one item among ten times `count`, divided by the cost of one among `count`. It is 1
/// if the cost is linear.
template <class SecondsFor>
Result tenfold(const Job& job, std::int64_t count, SecondsFor seconds_for) {
  std::vector<double> small;
  std::vector<double> large;
  std::vector<double> ratios;
  for (int round = 0; round < std::min(job.windows(), 3); ++round) {
    double tenth = 0;
    for (int i = 0; i < 10; ++i) tenth += seconds_for(count);
    small.push_back(tenth * 1e5 / static_cast<double>(count));
    large.push_back(seconds_for(10 * count) * 1e5 / static_cast<double>(count));
    ratios.push_back(large.back() / small.back());
  }
  return {"ratio",
          ratios,
          {{"small_us_each", quantile(small, 0.5)}, {"large_us_each", quantile(large, 0.5)}}};
}

}  // namespace

Result grow_graph(const Job& job) {
  const Runtime runtime({.threads = job.threads});
  return tenfold(job, job.count(100'000), [&](std::int64_t ops) {
    const Stopwatch::time_point start = Stopwatch::now();
    const Value x = Graph().input("x", f32, {});
    Value y = x;
    for (std::int64_t i = 0; i < ops / 2; ++i) y = (y + x) * x;
    const Supervisor owner(runtime);
    const auto sum = Session(owner, x.graph()).run({{x, scalar(1.F)}}, y).item<float>();
    owner.stop();
    check(2 * static_cast<std::int64_t>(sum) == ops + 2, "the chain's result is wrong");
    return seconds_since(start);
  });
}

Result grow_team(const Job& job) {
  const Runtime runtime({.threads = job.threads});
  return tenfold(job, job.count(1000), [&](std::int64_t workers) {
    const Stopwatch::time_point start = Stopwatch::now();
    const Supervisor team(runtime, {.max_restarts = 0});
    const Queue tickets(team, {.capacity = 1});
    std::atomic<std::int64_t> total = 0;
    for (std::int64_t i = 0; i < workers; ++i) {  // All are waiting before the first is served.
      team.start(std::to_string(i), [&](Worker /*self*/) -> Task<> {
        const Record ticket = co_await tickets.async_pop();
        total += ticket[0].item<std::int64_t>();
      });
    }
    team.start("dealer", [&](Worker /*self*/) -> Task<> {
      for (std::int64_t i = 1; i <= workers; ++i) co_await tickets.async_push(Record(1, scalar(i)));
    });
    team.join();
    check(2 * total == workers * (workers + 1), "a worker had no ticket");
    return seconds_since(start);
  });
}

}  // namespace troupe::bench
