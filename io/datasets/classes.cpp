#include "io/datasets/classes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/tensor/fail.hpp"
#include "io/files/checks.hpp"
#include "io/tables/numbers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t most_classes = 100'000;
constexpr std::size_t longest_class_name = 1000;

template <class T>
std::string spelt(T number) {
  if (!std::isfinite(number)) return "NaN";
  if (number == 0) return "0";
  return number == std::trunc(number) ? fmt::format("{:.0f}", number) : fmt::format("{}", number);
}

}  // namespace

std::string class_name(double number) { return spelt(number); }
std::string class_name(float number) { return spelt(number); }

std::int64_t Classes::add_spelling(std::string_view spelling, const Where& where) {
  const auto refuse = [&](std::string_view reason) {
    fail(Errc::bad_format, "{}: the label {} {}", where(), in_quotes(spelling), reason);
  };
  if (spelling.empty()) fail(Errc::bad_format, "{}: the label is missing", where());
  if (!is_utf8(spelling)) fail(Errc::bad_format, "{}: the label is not UTF-8", where());
  if (marks_missing(spelling)) refuse("stands for a missing value. If it is a class, rename it");
  if (spelling.size() > longest_class_name) refuse("is over the limit of 1,000 bytes");
  if (std::ranges::any_of(spelling, [](unsigned char c) { return c < ' '; }))
    refuse("has a line end or another control character. Is a quote not closed?");
  if (by_spelling_.size() == most_classes)
    refuse(
        "is past the limit of 100,000 classes. Does the option \"label\" name the right column?");

  std::string name = tidy_text(spelling);
  // As single characters, "a" and "A" are two classes of handwriting.
  const bool is_word = std::ranges::count_if(name, [](char c) { return (c & 0xC0) != 0x80; }) > 1;
  const std::string likeness =
      is_word ? "word " + folded(name.substr(0, name.size() - (name.ends_with('.') ? 1 : 0)))
              : name;
  const auto [like, is_new] = by_likeness_.emplace(likeness, std::ssize(classes_));
  if (is_new) {
    classes_.push_back({std::move(name), where()});
  } else if (const std::string& other = classes_[like->second].name; other != name) {
    refuse(fmt::format("could be {} or another class. Spell them alike, or further apart",
                       in_quotes(other)));
  }
  return like->second;
}

std::int64_t Classes::add(std::string_view name, const Where& where) {
  auto known = by_spelling_.find(name);
  if (known == by_spelling_.end())
    known = by_spelling_.emplace(name, add_spelling(name, where)).first;
  ++classes_[known->second].rows;
  return known->second;
}

Classes::Sorted Classes::sorted() const {
  std::vector<std::optional<double>> values;
  std::int64_t numbers_less_words = 0;
  for (const Class& each : classes_) {
    values.push_back(parse_number(each.name, '.'));
    numbers_less_words += values.back() ? each.rows : -each.rows;
  }
  bool are_numbers = true;
  for (std::size_t i = 0; i < classes_.size(); ++i) {
    if (values[i]) continue;
    are_numbers = false;
    if (classes_[i].rows > 1 || numbers_less_words <= 0) continue;
    fail(Errc::bad_format,
         "{}: the label {} is not a number, as most others are, and it occurs only here",
         classes_[i].first_place, in_quotes(classes_[i].name));
  }

  std::vector<std::size_t> order(classes_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::pair(are_numbers ? *values[i] : 0, std::string_view(classes_[i].name));
  });
  Sorted result{.places = std::vector<std::int64_t>(order.size())};
  for (const std::size_t i : order) {
    result.places[i] = std::ssize(result.names);
    result.names.push_back(classes_[i].name);
  }
  return result;
}

}  // namespace troupe::detail
