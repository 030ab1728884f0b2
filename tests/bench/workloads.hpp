#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// docs/performance.md defines the workloads. Each checks its result, and throws if that is wrong.
namespace troupe::bench {

using Stopwatch = std::chrono::steady_clock;

// A rate is measured in this many windows, after one more as a warm-up.
inline constexpr int windows = 5;
inline constexpr std::chrono::milliseconds window{500};

struct Job {
  std::string workload;
  int threads = 1;
  int trial = 0;
};

/// A number from /proc/self/status.
std::int64_t process_status(std::string_view field);

/// It is made while the workload's threads are still there.
struct Result {
  std::string unit;
  std::vector<double> values;
  std::map<std::string, std::int64_t> counts{};
  std::int64_t threads = process_status("Threads:");
};

Result train_classifier(const Job& job);
Result train_ppo(const Job& job);
Result explore_schedules(const Job& job);

}  // namespace troupe::bench
