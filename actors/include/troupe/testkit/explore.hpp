#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <string>

#include <troupe/testkit/stage.hpp>

namespace troupe::testkit {

/// How a search picks its schedules. A schedule is one order in which a test's steps can run.
enum class Search : std::uint8_t {
  mixed,   ///< Alternates between `random` and `pct`.
  random,  ///< Each step goes to one of the ready actors, chosen at random.
  /// Probabilistic concurrency testing (Burckhardt et al., 2010). Actors get random priorities, the
  /// ready actor with the highest priority runs, and a few priorities are lowered at random steps.
  /// This finds the bugs that need one actor to fall far behind the others.
  pct,
  /// Tries every schedule once. The first runs the steps in order of arrival. Next come the
  /// schedules that deviate from that order at one step, then at two steps, and so on.
  exhaustive,
};

struct SearchOptions {
  Search search = Search::mixed;
  /// For `pct`, the depth of the bugs to look for: how many pairs of steps must run in a certain
  /// order for the bug to show. Successive schedules cycle through the depths from 1 to this one.
  int depth = 3;
  std::optional<int> max_deviations{};  ///< For `exhaustive`, the most deviations in one schedule.
  std::string replay{};                 ///< A `Failure::schedule` to run instead of searching.
  StageOptions stage{};                 ///< The options of each schedule's stage.
};

struct Failure {
  std::string schedule{};    ///< Give this to `SearchOptions::replay` or `TROUPE_REPLAY`.
  std::string message{};     ///< What failed, and the steps before it.
  std::uint64_t digest = 0;  ///< `Stage::digest` of that schedule.
};

struct Exploration {
  std::int64_t schedules = 0;  ///< How many were run. A failure ends the search.
  /// Whether an exhaustive search has tried every schedule within `max_deviations`.
  bool exhausted = false;
  std::optional<Failure> failure{};
};

/// The body of a test, which is called once for each schedule with a new stage. A schedule fails if
/// a GoogleTest assertion fails, if the body throws, or if the stage finds a deadlock, a leak or
/// another failure of its own.
using StageBody = troupe::detail::PlainFunction<Stage&>;

/// Runs `body` under at most `count` schedules. The first schedule that fails also fails the test,
/// and the message gives the value of the environment variable `TROUPE_REPLAY` that runs that
/// schedule alone. The environment variable `TROUPE_SCHEDULES` overrides `count`.
Exploration for_each_schedule(std::int64_t count, const StageBody& body,
                              const SearchOptions& options = {},
                              std::source_location where = std::source_location::current());

/// Searches like `for_each_schedule`, but returns a failure instead of failing the test, and reads
/// no environment variable. It also works outside a test.
[[nodiscard]] Exploration explore(std::int64_t count, const StageBody& body,
                                  const SearchOptions& options = {});

}  // namespace troupe::testkit
