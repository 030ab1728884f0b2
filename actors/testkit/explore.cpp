#include <troupe/testkit/explore.hpp>

#include <gtest/gtest-spi.h>

#include <charconv>
#include <cstdlib>
#include <deque>
#include <utility>

#include "actors/testkit/stage_parts.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::testkit {
namespace {

using namespace detail;

/// Passes GoogleTest's assertion results on this thread to `take`, instead of to the running test.
class Interceptor final : public testing::ScopedFakeTestPartResultReporter {
 public:
  explicit Interceptor(std::function<void(const testing::TestPartResult&)> take)
      : ScopedFakeTestPartResultReporter(INTERCEPT_ONLY_CURRENT_THREAD, nullptr),
        take_(std::move(take)) {}

  void ReportTestPartResult(const testing::TestPartResult& result) override { take_(result); }

 private:
  std::function<void(const testing::TestPartResult&)> take_;
};

/// Generates the schedules of one search. Each schedule that has run informs the later ones.
class ScheduleSource {
 public:
  ScheduleSource(std::int64_t count, const SearchOptions& options)
      : left_(count), options_(options) {
    if (count < 1 || options.depth < 1 || std::cmp_greater(options.depth, max_pct_depth) ||
        options.max_deviations.value_or(0) < 0) {
      fail(Errc::invalid_argument,
           "a search needs at least 1 schedule, a depth from 1 to {}, and no negative "
           "max_deviations",
           max_pct_depth);
    }
    if (!options.replay.empty()) {
      std::optional<Schedule> replayed = Schedule::parse(options.replay);
      if (!replayed)
        fail(Errc::invalid_argument, "\"{}\" is not a schedule, such as random:7", options.replay);
      listed_.push_back(std::move(*replayed));
      left_ = 1;
    } else if (options.search == Search::exhaustive) {
      listed_.push_back({Schedule::Kind::listed});
    }
  }

  std::optional<Schedule> next() {
    if (left_ == 0 || is_exhausted()) return std::nullopt;
    --left_;
    if (!listed_.empty()) {
      Schedule first = std::move(listed_.front());
      listed_.pop_front();
      return first;
    }
    const std::uint64_t seed = options_.stage.seed + given_;
    const bool is_odd = given_++ % 2 == 1;
    if (options_.search == Search::random || (options_.search == Search::mixed && !is_odd))
      return Schedule{Schedule::Kind::random, seed};
    return Schedule{Schedule::Kind::pct, seed, 1 + (prioritised_++ % options_.depth), longest_};
  }

  void learn_from(const Chooser& chooser) {
    // PCT needs an estimate of the test's length, in contested steps. After the first schedule,
    // only random schedules update the estimate. Under PCT an actor that polls would make each
    // schedule longer than the last.
    if (chooser.schedule().kind == Schedule::Kind::random || given_ == 1)
      longest_ = std::max(given_ == 1 ? 1 : longest_, chooser.contested_steps());
    if (enumerates()) add_deviations(chooser);
  }

  bool is_exhausted() const { return enumerates() && listed_.empty() && !has_dropped_; }

 private:
  bool enumerates() const {
    return options_.search == Search::exhaustive && options_.replay.empty();
  }

  /// Queues the schedules that add one later deviation to the schedule that has just run. A
  /// schedule has only one such parent, so none is queued twice.
  void add_deviations(const Chooser& chooser) {
    const Schedule& parent = chooser.schedule();
    if (std::ssize(parent.deviations) == options_.max_deviations) return;
    const std::vector<std::uint64_t>& counts = chooser.options();
    for (std::uint64_t choice = parent.deviations.empty() ? 0 : parent.deviations.back().choice + 1;
         choice < counts.size(); ++choice) {
      for (std::uint64_t option = 1; option < counts[choice]; ++option) {
        if (std::ssize(listed_) == left_) {
          has_dropped_ = true;
          return;
        }
        listed_.emplace_back(parent).deviations.push_back({choice, option});
      }
    }
  }

  std::int64_t left_;
  const SearchOptions& options_;
  std::uint64_t given_ = 0;
  std::uint64_t prioritised_ = 0;
  std::uint64_t longest_ = 100;
  std::deque<Schedule> listed_;
  bool has_dropped_ = false;  // Schedules were left out, because they exceeded the count.
};

struct SearchResult {
  Exploration exploration;
  std::optional<std::string> skipped;  // The reason, if the body called GTEST_SKIP.
};

/// Collects the failures of one schedule, and the steps before the first.
class FailureCollector {
 public:
  void watch(const Stage& stage) { stage_ = &stage; }
  bool has_failed() const { return count_ > 0; }

  void add(const std::string& message) {
    constexpr int most = 5;
    if (count_ == 0) {
      history_ = stage_->history();
      digest_ = stage_->digest();
    }
    if (++count_ <= most) messages_ += message.ends_with('\n') ? message : message + '\n';
  }

  Failure failure(const Schedule& schedule) const {
    return {schedule.text(), messages_ + history_, digest_};
  }

 private:
  const Stage* stage_ = nullptr;
  int count_ = 0;
  std::string messages_;
  std::string history_;
  std::uint64_t digest_ = 0;
};

void run_body(const StageBody& body, Stage& stage, FailureCollector& failures) {
  try {
    body(stage);
  } catch (...) {
    // After a failure, the exception is just the stage's way of ending the test.
    if (!failures.has_failed())
      failures.add("The test threw " +
                   std::string(Error::blame({}, std::current_exception()).what()));
  }
  StageParts::of(stage).finish(failures.has_failed());
}

SearchResult search(std::int64_t count, const StageBody& body, const SearchOptions& options) {
  SearchResult searched;
  Exploration& result = searched.exploration;
  FailureCollector failures;
  const Interceptor interceptor([&](const testing::TestPartResult& part) {
    if (part.skipped()) searched.skipped = part.message();
    if (part.failed())
      failures.add(fmt::format("{}:{}: {}", part.file_name() != nullptr ? part.file_name() : "",
                               part.line_number(), part.message()));
  });
  ScheduleSource source(count, options);
  FaultUse use;
  while (const std::optional<Schedule> schedule = source.next()) {
    Stage stage = StageParts::make_stage(std::make_unique<StageParts>(
        options.stage, *schedule, [&](const std::string& message) { failures.add(message); }));
    failures.watch(stage);
    run_body(body, stage, failures);
    ++result.schedules;
    if (failures.has_failed()) result.failure = failures.failure(*schedule);
    if (result.failure || searched.skipped) return searched;
    const StageState& state = StageParts::of(stage).host->state();
    state.faults.note_use(use);
    source.learn_from(state.chooser);
  }
  result.exhausted = source.is_exhausted();
  if (const std::string unused = unused_faults(use); !unused.empty() && options.replay.empty())
    result.failure = Failure{.message = unused};
  return searched;
}

std::int64_t count_in_environment(std::int64_t otherwise) {
  const char* value = std::getenv("TROUPE_SCHEDULES");
  const std::string_view text = value != nullptr ? value : "";
  if (text.empty()) return otherwise;
  std::int64_t count = 0;
  if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count < 1)
    fail(Errc::invalid_argument, "TROUPE_SCHEDULES must be at least 1, not \"{}\"", text);
  return count;
}

void skip(const std::string& why) { GTEST_SKIP() << why; }

}  // namespace

Exploration explore(std::int64_t count, const StageBody& body, const SearchOptions& options) {
  return search(count, body, options).exploration;
}

Exploration for_each_schedule(std::int64_t count, const StageBody& body,
                              const SearchOptions& options, std::source_location where) {
  SearchOptions chosen = options;
  if (const char* replay = std::getenv("TROUPE_REPLAY"); replay != nullptr && *replay != '\0')
    chosen.replay = replay;
  const auto [result, skipped] = search(count_in_environment(count), body, chosen);
  if (skipped) skip(*skipped);
  if (!result.failure) return result;

  const Failure& failure = *result.failure;
  std::string text = failure.message;
  if (!failure.schedule.empty()) {
    text = fmt::format("Schedule {} failed.\n{}To replay it: TROUPE_REPLAY={}", result.schedules,
                       text, failure.schedule);
    if (std::exchange(chosen.replay, failure.schedule).empty()) {
      const std::optional<Failure> again = explore(1, body, chosen).failure;
      if (!again || again->digest != failure.digest) {
        text +=
            "\nA replay took another course, so the test depends on something outside the stage: "
            "state from earlier schedules, addresses, real time or an unseeded generator.";
      }
    }
  }
  ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line())) << text;
  return result;
}

}  // namespace troupe::testkit
