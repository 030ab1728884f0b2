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
/// Whether `error` is, or was caused by, a `Hazard`.
bool is_injected(const std::exception& error);

/// A place where crashes are injected. The seed decides which of its passes throw, and the threads
/// decide who makes those.
class Hazard {
 public:
  Hazard(std::uint64_t seed, std::uint64_t one_in) : seed_(seed), one_in_(one_in) {}

  void pass();
  std::int64_t hits() const { return hits_; }

 private:
  std::uint64_t seed_;
  std::uint64_t one_in_;
  std::atomic<std::uint64_t> passes_ = 0;
  std::atomic<std::int64_t> hits_ = 0;
};

/// Lets a long-lived actor do `quota` things in each round and then holds it, so that every sample
/// finds it in the same state. It lasts through that actor's restarts.
class Turn {
 public:
  Turn(const Runtime& runtime, int quota) : begun_(runtime), ended_(runtime), quota_(quota) {}

  /// The actor awaits this before each thing that it does.
  Task<> take();
  void begin() const { begun_.push({scalar(0)}); }
  void await_end() const { ended_.pop(); }
  /// Makes `await_end` throw that.
  void abandon(std::exception_ptr error) const { ended_.close(std::move(error)); }

 private:
  Queue begun_;
  Queue ended_;
  int quota_;
  int left_ = 0;
  bool has_begun_ = false;
};

struct Setting {
  Runtime& runtime;
  fs::path directory;
  std::uint64_t seed;
};

/// One kind of work. Both calls block, and throw if something was lost or is wrong.
class Load {
 public:
  virtual ~Load() = default;

  /// The rounds of all loads run at once. One leaves nothing behind that the last did not.
  virtual void round(std::int64_t number) = 0;
  virtual void finish(Report& report) = 0;
};

using Loads = std::vector<std::unique_ptr<Load>>;

void add_learning(Loads& loads, const Setting& setting);
void add_serving(Loads& loads, const Setting& setting);
void add_logging(Loads& loads, const Setting& setting);

/// Restarts at once, and never gives up.
SupervisorOptions tireless(std::string name, Strategy strategy = Strategy::one_for_one);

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
