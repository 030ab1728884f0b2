#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <troupe/logged_run.hpp>
#include <troupe/runtime.hpp>
#include <troupe/supervisor.hpp>

// What the parts of troupe-endurance share.
namespace troupe::endurance {

namespace fs = std::filesystem;

/// The counts that the program prints, and whether all went well.
struct Report {
  /// Says what is wrong on standard error.
  void fault(const std::string& what);

  std::map<std::string, std::int64_t> counts;
  std::int64_t faults = 0;
};

/// Throws unless `holds`.
void require(bool holds, const std::string& what);
/// Whether `error` is, or was caused by, a `CrashPoint`.
bool is_injected(const std::exception& error);

/// A place where crashes are injected: about one call of `pass` in `one_in` throws. The seed
/// decides which calls those are, and the threads' timing decides which actor makes them.
class CrashPoint {
 public:
  CrashPoint(std::uint64_t seed, std::uint64_t one_in) : seed_(seed), one_in_(one_in) {}

  void pass();
  std::int64_t hits() const { return hits_; }

 private:
  std::uint64_t seed_;
  std::uint64_t one_in_;
  std::atomic<std::uint64_t> passes_ = 0;
  std::atomic<std::int64_t> hits_ = 0;
};

/// Lets a long-lived actor do `count` things in each round, and then makes it wait for the next
/// round. Each sample of memory and threads thus finds the actor in the same state. The count
/// carries on through the actor's restarts.
class RoundQuota {
 public:
  RoundQuota(const Runtime& runtime, int count) : begun_(runtime), ended_(runtime), count_(count) {}

  /// The actor awaits this before each thing that it does.
  Task<> take();
  void begin() const { begun_.push({scalar(0)}); }
  void await_end() const { ended_.pop(); }
  /// Makes `await_end` throw `error`.
  void abandon(std::exception_ptr error) const { ended_.close(std::move(error)); }

 private:
  Queue begun_;
  Queue ended_;
  int count_;
  int left_ = 0;
  bool has_begun_ = false;
};

struct SoakContext {
  Runtime& runtime;
  fs::path directory;
  std::uint64_t seed;
};

/// One kind of work. Both calls block, and throw if something was lost or is wrong.
class Workload {
 public:
  virtual ~Workload() = default;

  /// Does one round, while the other workloads do theirs. A round must leave no more behind than
  /// the round before it did.
  virtual void round(std::int64_t number) = 0;
  virtual void finish(Report& report) = 0;
};

using Workloads = std::vector<std::unique_ptr<Workload>>;

void add_learning(Workloads& workloads, const SoakContext& context);
void add_serving(Workloads& workloads, const SoakContext& context);
void add_logging(Workloads& workloads, const SoakContext& context);

/// Options for a supervisor that restarts at once, and never gives up.
SupervisorOptions always_restarting(std::string name, Strategy strategy = Strategy::one_for_one);

template <class T>
std::vector<std::int64_t> steps_of(const LoggedRun::Series<T>& series) {
  std::vector<std::int64_t> steps;
  steps.reserve(series.size());
  for (const auto& point : series) steps.push_back(point.first);
  return steps;
}

/// Kills `troupe train` that many times, and resumes it.
void run_kills(std::int64_t kills, std::uint64_t seed, Report& report);

}  // namespace troupe::endurance
