#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// docs/performance.md defines the workloads. Each checks its result, and throws if that is wrong.
namespace troupe::bench {

using Stopwatch = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Job {
  std::string workload;
  int threads = 1;
  int trial = 0;
  /// Only long enough to check the result. The figure then means little.
  bool is_brief = false;

  /// A rate is measured in this many windows, after one more as a warm-up.
  int windows() const { return is_brief ? 1 : 5; }
  Seconds window(double seconds) const { return Seconds(is_brief ? seconds / 20 : seconds); }
  std::int64_t count(std::int64_t full) const { return is_brief ? full / 20 : full; }
  std::uint64_t seed() const { return static_cast<std::uint64_t>(trial); }
};

/// A number from /proc/self/status.
std::int64_t process_status(std::string_view field);

/// Make a result while the workload's threads are still running, since it counts them.
struct Result {
  std::string unit;
  std::vector<double> values;
  std::map<std::string, double> extras{};  ///< With a "rank", only that of rank 0 is printed.
  std::int64_t threads = process_status("Threads:");
};

inline void check(bool is_right, const char* fault) {
  if (!is_right) throw std::runtime_error(fault);
}

inline double seconds_since(Stopwatch::time_point start) {
  return Seconds(Stopwatch::now() - start).count();
}

/// The value that `share` of `values` are below.
double quantile(std::vector<double> values, double share);

/// What `measure()` gives in each window after the warm-up.
template <class Measure>
std::vector<double> in_windows(const Job& job, Measure measure) {
  measure();
  std::vector<double> values(job.windows());
  for (double& value : values) value = measure();
  return values;
}

/// The mean seconds that `function` takes in one window. The clock is read once for each `group`.
template <class Function>
double seconds_per_call(Seconds window, Function function, int group = 1) {
  const Stopwatch::time_point start = Stopwatch::now();
  double calls = 0;
  do {
    for (int i = 0; i < group; ++i) function();
    calls += group;
  } while (Stopwatch::now() - start < window);
  return seconds_since(start) / calls;
}

/// Billions of floating-point operations a second that the job's threads reach with nothing but
/// multiply-adds, in the instruction set that troupe would use.
double peak_gflops(const Job& job);
/// Adds `gflops` and `share_of_peak` to a result whose unit takes that many multiply-adds.
Result with_share_of_peak(const Job& job, Result result, double multiply_adds);

Result measure_peak(const Job& job);
Result run_chain(const Job& job);
Result call_dot_product(const Job& job);
Result start_process(const Job& job);
/// The program that `start_process` starts.
int compute_first_result();
Result log_summaries(const Job& job);
Result open_writers(const Job& job);
Result move_through_queue(const Job& job);
Result train_classifier(const Job& job);
Result test_classifier(const Job& job);
Result serve_beside_training(const Job& job);
Result serve_classifier(const Job& job);
Result serve_mixed_lengths(const Job& job);
Result serve_lstm(const Job& job);
Result train_ppo(const Job& job);
Result train_sac(const Job& job);
Result reduce_over_ranks(const Job& job);
Result grow_graph(const Job& job);
Result grow_team(const Job& job);
Result explore_schedules(const Job& job);

}  // namespace troupe::bench
