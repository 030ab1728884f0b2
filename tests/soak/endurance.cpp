// troupe-endurance soak SECONDS [SEED]: trains, plays, serves and logs in one runtime, with
// crashes. troupe-endurance kills COUNT [SEED]:  kills `troupe train` at random moments, and
// resumes it. Either prints one JSON line, and exits with 1 if anything grew, was lost or differs.
#include "tests/soak/endurance.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <future>
#include <random>

#include <troupe/memory_scope.hpp>

#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::endurance {
namespace {

using namespace std::chrono_literals;

constexpr const char* injected_crash = "an injected crash";

/// Something that must not grow, or by no more than `tolerance`.
struct Gauge {
  const char* name;
  std::int64_t tolerance;
  std::int64_t (*read)(const Runtime&);
};

std::int64_t actors_in(const ActorSnapshot& tree) {
  std::int64_t count = 1;
  for (const ActorSnapshot& child : tree.children) count += actors_in(child);
  return count;
}

std::int64_t heap_bytes(const Runtime& /*runtime*/) {
  const struct mallinfo2 heap = ::mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

std::int64_t resident_bytes(const Runtime& /*runtime*/) {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * ::sysconf(_SC_PAGESIZE);
}

// The tolerances do not depend on the duration, so a longer run finds a smaller leak.
constexpr std::array<Gauge, 6> gauges{{
    {"threads", 0, [](const Runtime&) { return std::ssize(test::live_threads()); }},
    {"descriptors", 0,
     [](const Runtime&) { return static_cast<std::int64_t>(test::open_descriptors()); }},
    {"actors", 0, [](const Runtime& runtime) { return actors_in(runtime.snapshot()); }},
    // Sessions pool a frame for each run that has ever overlapped another, up to their limit.
    {"tensor_bytes", 64 << 10,
     [](const Runtime& runtime) { return runtime.memory().live_bytes(); }},
    // malloc counts the freed blocks in each thread's cache, up to 240 KB, as in use.
    {"heap_bytes", 512 << 10, heap_bytes},
    // Each of malloc's arenas keeps the pages of its busiest moment.
    {"resident_bytes", 8 << 20, resident_bytes},
}};

using Sample = std::array<std::int64_t, gauges.size()>;

/// The lowest value of a gauge in one quarter of the run. Resources that are still being released
/// raise single samples, but a leak raises all of them, and so the lowest too.
std::int64_t floor_of(const std::vector<Sample>& samples, std::size_t quarter, std::size_t gauge) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (std::size_t i = samples.size() * quarter / 4; i < samples.size() * (quarter + 1) / 4; ++i)
    least = std::min(least, samples[i][gauge]);
  return least;
}

/// Compares the last quarter of the run with the second. Caches are still filling in the first.
void require_flat(const std::vector<Sample>& samples, Report& report) {
  for (std::size_t i = 0; i < gauges.size(); ++i) {
    const std::string name = gauges[i].name;
    const std::int64_t early = report.counts[name + "_early"] = floor_of(samples, 1, i);
    const std::int64_t late = report.counts[name + "_late"] = floor_of(samples, 3, i);
    if (late > early + gauges[i].tolerance)
      report.fault(fmt::format("{} grew from {} to {}", name, early, late));
  }
}

/// Waits for `work`, and exits if it fails or hangs. A lost request shows as a hang, and a runtime
/// in that state cannot be stopped. Exiting also leaves the files for inspection.
void await_or_exit(std::future<void>& work, const Runtime& runtime, std::chrono::seconds timeout) {
  try {
    require(work.wait_for(timeout) == std::future_status::ready, "it hangs");
    work.get();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n{}\n", error.what(), to_string(runtime.snapshot()));
    fmt::print("{{\"passed\":false}}\n");
    std::fflush(stdout);
    std::_Exit(1);
  }
}

void run_soak(std::chrono::seconds duration, std::uint64_t seed, Report& report) {
  constexpr std::int64_t most_samples = 400;
  constexpr std::size_t least_samples = 16;  // However slow the machine is.
  const test::Scratch scratch;
  Runtime runtime({.threads = 4});
  const SoakContext context{runtime, scratch.path(), seed};
  Workloads workloads;
  add_learning(workloads, context);
  add_serving(workloads, context);
  add_logging(workloads, context);

  std::vector<Sample> samples;
  samples.reserve(most_samples + least_samples);
  const auto start = runtime.now();
  std::int64_t rounds = 0;
  for (; runtime.now() < start + duration || samples.size() < least_samples; ++rounds) {
    std::vector<std::future<void>> running;
    for (const auto& workload : workloads)
      running.push_back(std::async(std::launch::async, &Workload::round, workload.get(), rounds));
    for (std::future<void>& work : running) await_or_exit(work, runtime, 45s);
    if ((runtime.now() - start) * most_samples < duration * std::ssize(samples)) continue;
    Sample& sample = samples.emplace_back();
    for (std::size_t i = 0; i < gauges.size(); ++i) sample[i] = gauges[i].read(runtime);
  }
  report.counts["seconds"] = (runtime.now() - start) / 1s;
  report.counts["rounds"] = rounds;
  require_flat(samples, report);

  for (const auto& workload : workloads) {
    std::future<void> work = std::async(std::launch::async, [&] { workload->finish(report); });
    await_or_exit(work, runtime, 45s + duration);
  }
  for (const auto& [name, count] : report.counts) {
    if (name.starts_with("crashes") && count == 0) report.fault("there were no " + name);
  }
}

bool parse(std::string_view text, std::int64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number >= 0;
}

}  // namespace

void Report::fault(const std::string& what) {
  fmt::print(stderr, "{}\n", what);
  ++faults;
}

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

bool is_injected(const std::exception& error) {
  return std::string_view(error.what()).ends_with(injected_crash);
}

void CrashPoint::pass() {
  // SplitMix64, which needs no lock.
  std::uint64_t bits = ((seed_ << 40U) + ++passes_) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  if ((bits ^ (bits >> 31U)) % one_in_ != 0) return;
  ++hits_;
  throw std::runtime_error(injected_crash);
}

Task<> RoundQuota::take() {
  if (left_ == 0) {
    const Record token{scalar(0)};
    if (has_begun_) co_await ended_.async_push(token);
    has_begun_ = false;
    co_await begun_.async_pop();
    has_begun_ = true;
    left_ = count_;
  }
  --left_;
}

SupervisorOptions always_restarting(std::string name, Strategy strategy) {
  return {.strategy = strategy,
          .max_restarts = 1'000'000,
          .period = 100ms,
          .backoff = 50us,
          .max_backoff = 500us,
          .stop_deadline = 30s,
          .name = std::move(name)};
}

}  // namespace troupe::endurance

int main(int argc, char** argv) {
  using namespace troupe::endurance;
  const std::vector<std::string_view> words(argv + 1, argv + argc);
  std::int64_t amount = 0;
  std::int64_t seed = std::random_device()() % 1'000'000;
  if (words.size() < 2 || words.size() > 3 || (words[0] != "soak" && words[0] != "kills") ||
      !parse(words[1], amount) || (words.size() == 3 && !parse(words[2], seed))) {
    fmt::print(stderr, "usage: troupe-endurance soak SECONDS [SEED] | kills COUNT [SEED]\n");
    return 2;
  }
  fmt::print(stderr, "seed {}\n", seed);
  Report report;
  try {
    if (words[0] == "soak") {
      run_soak(std::chrono::seconds(amount), seed, report);
    } else {
      run_kills(amount, seed, report);
    }
  } catch (const std::exception& error) {
    report.fault(error.what());
  }
  fmt::print(R"({{"passed":{},"seed":{})", report.faults == 0, seed);
  for (const auto& [name, count] : report.counts) fmt::print(R"(,"{}":{})", name, count);
  fmt::print("}}\n");
  return report.faults == 0 ? 0 : 1;
}
