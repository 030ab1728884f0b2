#include "actors/testkit/chooser.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "kernels/cpu/random.hpp"

namespace troupe::detail {

std::string Schedule::text() const {
  if (kind == Kind::random) return fmt::format("random:{}", seed);
  if (kind == Kind::pct) return fmt::format("pct:{}:{}:{}", seed, depth, length);
  std::string listed = "listed";
  for (const auto [choice, option] : deviations) listed += fmt::format(":{}:{}", choice, option);
  return listed;
}

std::optional<Schedule> Schedule::parse(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  std::vector<std::uint64_t> numbers;
  for (text.remove_prefix(name.size()); !text.empty();) {
    const auto [end, error] =
        std::from_chars(text.data() + 1, text.data() + text.size(), numbers.emplace_back());
    if (text[0] != ':' || error != std::errc()) return std::nullopt;
    text.remove_prefix(end - text.data());
  }
  if (name == "random" && numbers.size() == 1) return Schedule{Kind::random, numbers[0]};
  if (name == "pct" && numbers.size() == 3 && numbers[1] >= 1 && numbers[1] <= max_pct_depth &&
      numbers[2] >= 1)
    return Schedule{Kind::pct, numbers[0], numbers[1], numbers[2]};
  if (name != "listed" || numbers.size() % 2 != 0) return std::nullopt;
  Schedule listed{Kind::listed};
  for (std::size_t i = 0; i < numbers.size(); i += 2)
    listed.deviations.push_back({numbers[i], numbers[i + 1]});
  return listed;
}

std::uint64_t Chooser::Stream::below(std::uint64_t count) {
  return kernels::random_below({seed, number}, draws++, count);
}

Chooser::Chooser(Schedule schedule)
    : schedule_(std::move(schedule)), order_{schedule_.seed, 0}, values_{schedule_.seed, 1} {
  for (std::uint64_t i = 1; i < schedule_.depth; ++i)
    change_points_.push_back(1 + order_.below(schedule_.length));
}

std::size_t Chooser::pick_actor(std::span<const int> actors) {
  if (actors.size() == 1) return 0;
  ++contested_steps_;
  if (schedule_.kind == Schedule::Kind::listed) return follow_list(actors.size());
  // Under fixed priorities, an actor that polls could starve the actor that it waits for. So PCT
  // falls back to random picks after twice the expected length of the test.
  if (schedule_.kind == Schedule::Kind::random || contested_steps_ / 2 > schedule_.length)
    return order_.below(actors.size());

  for (std::size_t i = 0; i < change_points_.size(); ++i) {
    if (change_points_[i] != contested_steps_) continue;
    const int leader = actors[pick_by_priority(actors)];
    priorities_[leader] = -1 - static_cast<std::int64_t>(i);
  }
  return pick_by_priority(actors);
}

std::size_t Chooser::pick_by_priority(std::span<const int> actors) {
  for (const int newest = std::ranges::max(actors); std::ssize(priorities_) <= newest;)
    priorities_.push_back(static_cast<std::int64_t>(order_.below(std::uint64_t{1} << 62U)));
  return std::ranges::max_element(actors, {}, [this](int actor) { return priorities_[actor]; }) -
         actors.begin();
}

std::uint64_t Chooser::follow_list(std::uint64_t count) {
  options_.push_back(count);
  const auto& deviations = schedule_.deviations;
  if (deviations_taken_ == deviations.size() ||
      deviations[deviations_taken_].choice != options_.size() - 1)
    return 0;
  // The option can be out of range if the schedule comes from another test, or from an older
  // version of this one.
  return std::min(deviations[deviations_taken_++].option, count - 1);
}

std::uint64_t Chooser::draw(Stream& stream, std::uint64_t count) {
  if (count == 1) return 0;
  return schedule_.kind == Schedule::Kind::listed ? follow_list(count) : stream.below(count);
}

bool Chooser::happens(double chance) {
  if (chance <= 0 || chance >= 1) return chance >= 1;
  if (schedule_.kind == Schedule::Kind::listed) return follow_list(2) == 1;
  constexpr std::uint64_t grain = std::uint64_t{1} << 53U;
  return static_cast<double>(values_.below(grain)) < chance * static_cast<double>(grain);
}

}  // namespace troupe::detail
