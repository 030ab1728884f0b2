// troupe-bench WORKLOAD [--threads N] [--trial K] [--brief]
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

const std::map<std::string, Result (*)(const Job&)> workloads{
    {"all-reduce", reduce_over_ranks},
    {"call", call_dot_product},
    {"chain", run_chain},
    {"cnn", train_classifier},
    {"cnn-accuracy", test_classifier},
    {"cnn-odd", train_classifier},
    {"fairness", serve_beside_training},
    {"growth-ops", grow_graph},
    {"growth-workers", grow_team},
    {"lstm", serve_lstm},
    {"mixed-lengths", serve_mixed_lengths},
    {"mlp", train_classifier},
    {"mlp-accuracy", test_classifier},
    {"mlp-odd", train_classifier},
    {"peak", measure_peak},
    {"ppo", train_ppo},
    {"ppo-solve", train_ppo},
    {"sac", train_sac},
    {"queue", move_through_queue},
    {"schedules", explore_schedules},
    {"serve", serve_classifier},
    {"serve-batch", serve_classifier},
    {"serve-batch-odd", serve_classifier},
    {"startup", start_process},
    {"summaries", log_summaries},
    {"writers", open_writers},
    {"writers-open", open_writers}};

struct UsageError : std::runtime_error {
  UsageError() : std::runtime_error(usage()) {}

  static std::string usage() {
    std::string names;
    for (const auto& workload : workloads) names += (names.empty() ? "" : "|") + workload.first;
    return "usage: troupe-bench " + names + " [--threads N] [--trial K] [--brief]";
  }
};

Job parse(std::span<char*> arguments) {
  if (arguments.empty()) throw UsageError();
  Job job{arguments[0]};
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view flag = arguments[i];
    if (flag == "--brief") {
      job.is_brief = true;
      continue;
    }
    if (++i == arguments.size()) throw UsageError();
    const std::string_view text = arguments[i];
    int& value = flag == "--threads" ? job.threads : job.trial;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if ((flag != "--threads" && flag != "--trial") || error != std::errc() || end != text.end())
      throw UsageError();
  }
  if (!workloads.contains(job.workload) || job.threads < 1 || job.trial < 0) throw UsageError();
  return job;
}

void report(const Job& job, Result result) {
  if (const auto rank = result.extras.extract("rank"); rank && rank.mapped() != 0) return;
  std::vector<double>& values = result.values;
  std::ranges::sort(values);
  fmt::print(
      R"({{"workload": "{}", "peer": "troupe", "version": "{}", "threads": {}, "value": {:.6g}, )"
      R"("unit": "{}", "peak_threads": {}, "peak_rss_mb": {:.1f}, "min": {:.6g}, "max": {:.6g})",
      job.workload, version(), job.threads, values[values.size() / 2], result.unit, result.threads,
      static_cast<double>(process_status("VmHWM:")) / 1024, values.front(), values.back());
  for (const auto& [name, value] : result.extras) fmt::print(R"(, "{}": {:.6g})", name, value);
  std::puts("}");
}

}  // namespace

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size()))];
}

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
    if (argc == 2 && std::string_view(argv[1]) == "--first-result") return compute_first_result();
    const Job job = parse(std::span(argv, argc).subspan(1));
    report(job, workloads.at(job.workload)(job));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe-bench: %s\n", error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}
