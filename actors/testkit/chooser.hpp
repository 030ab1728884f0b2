#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::detail {

/// All that it takes to run a test the same way again.
struct Schedule {
  enum class Kind : std::uint8_t { random, pct, listed };
  /// At that choice, take that option instead of the first.
  struct Deviation {
    std::uint64_t choice;
    std::uint64_t option;
  };

  Kind kind = Kind::random;
  std::uint64_t seed = 0;
  // For PCT: `depth - 1` priorities are lowered within the first `length` choices.
  std::uint64_t depth = 1;
  std::uint64_t length = 1;
  std::vector<Deviation> deviations;  ///< If it is listed. In order.

  /// As `random:7`, `pct:8:2:140` or `listed:3:1:17:2`.
  std::string text() const;
  static std::optional<Schedule> parse(std::string_view text);
};

inline constexpr std::uint64_t max_pct_depth = 100;

/// Makes every choice of one run of a test, as its schedule says.
class Chooser {
 public:
  explicit Chooser(Schedule schedule);

  const Schedule& schedule() const { return schedule_; }

  /// Which of the ready actors goes next. They are given by number, the longest waiting first.
  /// Actors are numbered from 0 in order of appearance.
  std::size_t pick_actor(std::span<const int> actors);
  /// Which of that actor's jobs, oldest first. A session, for one, can have several.
  std::size_t pick_job(std::size_t count) { return draw(order_, count); }
  std::uint64_t below(std::uint64_t count) { return draw(values_, count); }
  bool happens(double chance);

  /// How many times there was more than one actor to pick from.
  std::uint64_t contested_steps() const { return contested_steps_; }
  /// For a listed schedule, how many options each choice had.
  const std::vector<std::uint64_t>& options() const { return options_; }

 private:
  /// Faults and values draw from their own stream, so the kind of search does not change them.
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
  std::vector<std::uint64_t> change_points_;  // Contested steps.
  std::vector<std::uint64_t> options_;
  std::size_t deviations_taken_ = 0;
};

}  // namespace troupe::detail
