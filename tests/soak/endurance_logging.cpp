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

/// A team of scribes and their writer, each with a run of its own. Nothing flushes the writer but
/// its own timer and its stop.
class Scribes {
 public:
  Scribes(const Runtime& runtime, const fs::path& directory, Hazard& hazard)
      : directory_(directory),
        hazard_(hazard),
        // A crash thus also cancels the calls of the others.
        team_(runtime, tireless("scribes", Strategy::one_for_all)),
        writer_(team_, directory) {
    fs::create_directories(directory);
    for (const char* name : {"s0", "s1", "s2"}) {
      Desk& desk = desks_.emplace_back(runtime, name);
      team_.start(name, [this, &desk](const Worker&) { return keep_logging(desk); });
    }
  }

  void round() {
    for (const Desk& desk : desks_) desk.turn.begin();
    for (Desk& desk : desks_) {
      desk.turn.await_end();
      // In memory, the record would itself be a leak.
      std::ofstream receipts(receipts_of(desk), std::ios::app);
      for (const std::int64_t step : desk.acknowledged) receipts << step << '\n';
      require(receipts.flush().good(), "cannot write the receipts");
      desk.acknowledged.clear();
    }
  }

  /// Returns how many summaries were acknowledged, and so found.
  std::int64_t stop_and_check() const {
    team_.stop();
    std::int64_t found = 0;
    for (const Desk& desk : desks_) {
      const std::vector<std::int64_t> steps = logged_steps(directory_ / desk.name);
      std::ifstream receipts(receipts_of(desk));
      for (std::int64_t step = 0; receipts >> step; ++found) {
        if (!std::ranges::binary_search(steps, step))
          require(false, fmt::format("step {} of {} was acknowledged, and lost", step, desk.name));
      }
    }
    return found;
  }

 private:
  struct Desk {
    Desk(const Runtime& runtime, const char* given) : name(given), turn(runtime, 20) {}

    std::string name;
    Turn turn;
    std::int64_t calls = 0;  ///< Each has a new step, since a cancelled one may have been logged.
    std::vector<std::int64_t> acknowledged;
  };

  fs::path receipts_of(const Desk& desk) const { return directory_ / (desk.name + ".txt"); }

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

  Task<> keep_logging(Desk& desk) {
    const SummaryWriter log = writer_.run(desk.name);
    while (true) {
      co_await desk.turn.take();
      const std::int64_t step = desk.calls++;
      if (step % 10 == 0) {
        const Tensor values = scalar(value_at(step));
        co_await log.async_histogram("histogram", values, step);
      } else if (step % 10 == 1) {
        const std::string text = std::to_string(step);
        co_await log.async_text("text", text, step);
      } else {
        co_await log.async_scalar("scalar", value_at(step), step);
      }
      desk.acknowledged.push_back(step);
      hazard_.pass();
    }
  }

  fs::path directory_;
  Hazard& hazard_;
  std::deque<Desk> desks_;
  Supervisor team_;
  SummaryWriter writer_;
};

/// One team lasts the whole run, and another is made and dropped in each round.
class Logging final : public Load {
 public:
  explicit Logging(const Setting& setting)
      : setting_(setting),
        hazard_(setting.seed + 9, 25),
        lasting_(setting.runtime, setting.directory / "long" / "scribes", hazard_) {}

  void round(std::int64_t /*number*/) override {
    const fs::path directory = setting_.directory / "scribes";
    Scribes passing(setting_.runtime, directory, hazard_);
    passing.round();
    found_ += passing.stop_and_check();
    fs::remove_all(directory);
    lasting_.round();
  }

  void finish(Report& report) override {
    report.counts["summaries_acknowledged_and_found"] = found_ + lasting_.stop_and_check();
    report.counts["crashes_of_scribes"] = hazard_.hits();
  }

 private:
  Setting setting_;
  Hazard hazard_;
  Scribes lasting_;
  std::int64_t found_ = 0;
};

}  // namespace

void add_logging(Loads& loads, const Setting& setting) {
  loads.push_back(std::make_unique<Logging>(setting));
}

}  // namespace troupe::endurance
