#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::detail {

/// Everything that is needed to run a test in the same order again. A `random` or `pct` schedule
/// derives its choices from a seed. A `listed` schedule, which the exhaustive search uses, takes
/// the first option at every choice except those in `deviations`.
struct Schedule {
  enum class Kind : std::uint8_t { random, pct, listed };
  /// At choice number `choice`, take option number `option` instead of the first.
  struct Deviation {
    std::uint64_t choice;
    std::uint64_t option;
  };

  Kind kind = Kind::random;
  std::uint64_t seed = 0;
  // For PCT: `depth - 1` priorities are lowered within the first `length` choices.
  std::uint64_t depth = 1;
  std::uint64_t length = 1;
  std::vector<Deviation> deviations;  ///< For a listed schedule, in order of their choices.

  /// The form that `TROUPE_REPLAY` takes, such as `random:7`, `pct:8:2:140` or `listed:3:1:17:2`.
  std::string text() const;
  static std::optional<Schedule> parse(std::string_view text);
};

inline constexpr std::uint64_t max_pct_depth = 100;

/// Makes every choice of one run of a test, as its schedule says.
class Chooser {
 public:
  explicit Chooser(Schedule schedule);

  const Schedule& schedule() const { return schedule_; }

  /// Picks the actor that runs next, and returns its index in `actors`. That span has the numbers
  /// of the ready actors, with the one that has waited longest first. Actors are numbered from 0 in
  /// order of appearance.
  std::size_t pick_actor(std::span<const int> actors);
  /// Picks one of that actor's `count` ready runnables, of which 0 is the oldest. A session, for
  /// example, can have several.
  std::size_t pick_runnable(std::size_t count) { return draw(order_, count); }
  std::uint64_t below(std::uint64_t count) { return draw(values_, count); }
  bool happens(double chance);

  /// How many times there was more than one actor to pick from.
  std::uint64_t contested_steps() const { return contested_steps_; }
  /// For a listed schedule, how many options each choice had.
  const std::vector<std::uint64_t>& options() const { return options_; }

 private:
  /// A stream of random numbers. Faults and values have a different stream from the order of steps,
  /// so that the kind of search does not change their draws.
  struct Stream {
    std::uint64_t below(std::uint64_t count);

    std::uint64_t seed;
    std::uint64_t number;
    std::int64_t draws = 0;
  };

  std::uint64_t draw(Stream& stream, std::uint64_t count);
  std::uint64_t follow_list(std::uint64_t count);
  std::size_t pick_by_priority(std::span<const int> actors);

  Schedule schedule_;
  Stream order_;
  Stream values_;
  std::uint64_t contested_steps_ = 0;
  std::vector<std::int64_t> priorities_;      // By actor.
  std::vector<std::uint64_t> change_points_;  // The contested steps at which PCT lowers a priority.
  std::vector<std::uint64_t> options_;
  std::size_t deviations_taken_ = 0;
};

}  // namespace troupe::detail
