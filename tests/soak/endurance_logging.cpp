#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <fstream>

#include <troupe/summary_writer.hpp>

#include "tests/soak/endurance.hpp"

// Workers that log and crash, and the check that all that was acknowledged is in the files.
namespace troupe::endurance {
namespace {

float value_at(std::int64_t step) { return static_cast<float>(step % 1000); }

/// Three workers that each log to a run of their own, and the writer that they share. Only the
/// writer's own timer and its stop flush it.
class Loggers {
 public:
  Loggers(const Runtime& runtime, const fs::path& directory, CrashPoint& crash_point)
      : directory_(directory),
        crash_point_(crash_point),
        // A crash thus also cancels the calls of the others.
        team_(runtime, always_restarting("loggers", Strategy::one_for_all)),
        writer_(team_, directory) {
    fs::create_directories(directory);
    for (const char* name : {"s0", "s1", "s2"}) {
      Logger& logger = loggers_.emplace_back(runtime, name);
      team_.start(name, [this, &logger](const Worker&) { return keep_logging(logger); });
    }
  }

  void round() {
    for (const Logger& logger : loggers_) logger.quota.begin();
    for (Logger& logger : loggers_) {
      logger.quota.await_end();
      // The acknowledged steps go to a file, since a list in memory would look like a leak.
      std::ofstream file(acknowledged_file_of(logger), std::ios::app);
      for (const std::int64_t step : logger.acknowledged) file << step << '\n';
      require(file.flush().good(), "cannot write the acknowledged steps");
      logger.acknowledged.clear();
    }
  }

  /// Returns how many summaries were acknowledged, and so found.
  std::int64_t stop_and_check() const {
    team_.stop();
    std::int64_t found = 0;
    for (const Logger& logger : loggers_) {
      const std::vector<std::int64_t> steps = logged_steps(directory_ / logger.name);
      std::ifstream file(acknowledged_file_of(logger));
      for (std::int64_t step = 0; file >> step; ++found) {
        if (!std::ranges::binary_search(steps, step))
          require(false,
                  fmt::format("step {} of {} was acknowledged, and lost", step, logger.name));
      }
    }
    return found;
  }

 private:
  struct Logger {
    Logger(const Runtime& runtime, const char* given) : name(given), quota(runtime, 20) {}

    std::string name;
    RoundQuota quota;
    std::int64_t calls = 0;  ///< Each has a new step, since a cancelled one may have been logged.
    std::vector<std::int64_t> acknowledged;
  };

  fs::path acknowledged_file_of(const Logger& logger) const {
    return directory_ / (logger.name + ".txt");
  }

  static std::vector<std::int64_t> logged_steps(const fs::path& directory) {
    LoggedRun run = read_logged_run(directory);
    bool is_right = run.damage.empty();
    std::vector<std::int64_t> steps;
    for (const auto& [step, value] : run.scalars["scalar"]) {
      is_right = is_right && value == value_at(step);
      steps.push_back(step);
    }
    for (const auto& [step, histogram] : run.histograms["histogram"]) {
      is_right = is_right && histogram.sum == value_at(step);
      steps.push_back(step);
    }
    for (const auto& [step, text] : run.texts["text"]) {
      is_right = is_right && text == std::to_string(step);
      steps.push_back(step);
    }
    std::ranges::sort(steps);
    require(is_right && std::ranges::adjacent_find(steps) == steps.end(),
            directory.string() + " has a summary that is damaged, wrong or there twice");
    return steps;
  }

  Task<> keep_logging(Logger& logger) {
    const SummaryWriter log = writer_.run(logger.name);
    while (true) {
      co_await logger.quota.take();
      const std::int64_t step = logger.calls++;
      if (step % 10 == 0) {
        const Tensor values = scalar(value_at(step));
        co_await log.async_histogram("histogram", values, step);
      } else if (step % 10 == 1) {
        const std::string text = std::to_string(step);
        co_await log.async_text("text", text, step);
      } else {
        co_await log.async_scalar("scalar", value_at(step), step);
      }
      logger.acknowledged.push_back(step);
      crash_point_.pass();
    }
  }

  fs::path directory_;
  CrashPoint& crash_point_;
  std::deque<Logger> loggers_;
  Supervisor team_;
  SummaryWriter writer_;
};

/// One team lasts the whole run, and another is made and dropped in each round.
class Logging final : public Workload {
 public:
  explicit Logging(const SoakContext& context)
      : context_(context),
        crash_point_(context.seed + 9, 25),
        long_lived_(context.runtime, context.directory / "long" / "loggers", crash_point_) {}

  void round(std::int64_t /*number*/) override {
    const fs::path directory = context_.directory / "loggers";
    Loggers short_lived(context_.runtime, directory, crash_point_);
    short_lived.round();
    found_ += short_lived.stop_and_check();
    fs::remove_all(directory);
    long_lived_.round();
  }

  void finish(Report& report) override {
    report.counts["summaries_acknowledged_and_found"] = found_ + long_lived_.stop_and_check();
    report.counts["crashes_of_loggers"] = crash_point_.hits();
  }

 private:
  SoakContext context_;
  CrashPoint crash_point_;
  Loggers long_lived_;
  std::int64_t found_ = 0;
};

}  // namespace

void add_logging(Workloads& workloads, const SoakContext& context) {
  workloads.push_back(std::make_unique<Logging>(context));
}

}  // namespace troupe::endurance
