// troupe-bench WORKLOAD [--threads N] [--trial K]
//
// Runs one workload through the public API, checks its result, and prints one line of JSON.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <fstream>
#include <span>

#include <troupe/runtime.hpp>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

const std::map<std::string, Result (*)(const Job&)> workloads{{"cnn", train_classifier},
                                                              {"mlp", train_classifier},
                                                              {"ppo", train_ppo},
                                                              {"ppo-solve", train_ppo},
                                                              {"schedules", explore_schedules}};

struct UsageError : std::runtime_error {
  UsageError() : std::runtime_error(usage()) {}

  static std::string usage() {
    std::string names;
    for (const auto& workload : workloads) names += (names.empty() ? "" : "|") + workload.first;
    return "usage: troupe-bench " + names + " [--threads N] [--trial K]";
  }
};

Job parse(std::span<char*> arguments) {
  if (arguments.size() % 2 != 1) throw UsageError();
  Job job{arguments[0]};
  for (std::size_t i = 1; i < arguments.size(); i += 2) {
    const std::string_view flag = arguments[i];
    const std::string_view text = arguments[i + 1];
    int& value = flag == "--threads" ? job.threads : job.trial;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if ((flag != "--threads" && flag != "--trial") || error != std::errc() || end != text.end())
      throw UsageError();
  }
  if (!workloads.contains(job.workload) || job.threads < 1 || job.trial < 0) throw UsageError();
  return job;
}

void report(const Job& job, Result result) {
  std::vector<double>& values = result.values;
  std::ranges::sort(values);
  fmt::print(
      R"({{"workload": "{}", "peer": "troupe", "version": "{}", "threads": {}, "value": {:.6g}, )"
      R"("unit": "{}", "peak_threads": {}, "peak_rss_mb": {:.1f}, "min": {:.6g}, "max": {:.6g})",
      job.workload, version(), job.threads, values[values.size() / 2], result.unit, result.threads,
      static_cast<double>(process_status("VmHWM:")) / 1024, values.front(), values.back());
  for (const auto& [name, count] : result.counts) fmt::print(R"(, "{}": {})", name, count);
  std::puts("}");
}

}  // namespace

std::int64_t process_status(std::string_view field) {
  std::ifstream status("/proc/self/status");
  std::int64_t value = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> value;
  }
  return value;
}

}  // namespace troupe::bench

int main(int argc, char** argv) {
  using namespace troupe::bench;
  try {
    const Job job = parse(std::span(argv, argc).subspan(1));
    report(job, workloads.at(job.workload)(job));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe-bench: %s\n", error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}
