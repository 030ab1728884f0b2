#include "io/datasets/classes.hpp"

#include <algorithm>
#include <numeric>

#include "io/files/checks.hpp"
#include "io/tables/numbers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
constexpr std::size_t most_classes = 100'000;

std::int64_t Classes::add_spelling(std::string_view spelling, const Where& where) {
  const auto refuse = [&](std::string_view reason) {
    fail(Errc::bad_format, "{}: the label {} {}", where(), in_quotes(spelling), reason);
  };
  if (spelling.empty()) fail(Errc::bad_format, "{}: the label is missing", where());
  if (!is_utf8(spelling)) fail(Errc::bad_format, "{}: the label is not UTF-8", where());
  if (!are_names_ && marks_missing(spelling))
    refuse("stands for a missing value. If it is a class, rename it");
  if (!are_names_ && has_unsupported_grouping(spelling)) {
    refuse(
        "could be a number with grouped digits, or a name. Save it with no grouping, or name "
        "its column in the option \"categorical\"");
  }
  if (spelling.size() > 1000) refuse("is over the limit of 1,000 bytes");
  if (std::ranges::any_of(spelling, [](unsigned char c) { return c < ' '; }))
    refuse("has a line end or another control character. Is a quote not closed?");
  if (by_spelling_.size() == most_classes)
    refuse(
        "is past the limit of 100,000 classes. Does the option \"label\" name the right column?");

  std::string name = tidy_text(spelling);
  const auto [like, is_new] =
      by_key_.emplace(are_names_ ? name : word_key(name), std::ssize(classes_));
  if (is_new) {
    const std::optional<double> value = parse_number(name, '.');
    classes_.push_back({std::move(name), where(), value});
    numbers_ += value ? 1 : 0;
    has_fraction_ |= value && *value != std::trunc(*value);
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

bool Classes::are_values() const {
  return !are_names_ && numbers_ == std::ssize(classes_) &&
         (has_fraction_ ? numbers_ > few_values : by_spelling_.size() == most_classes);
}

/// docs/data.md lists these rules under "Classes or a quantity".
Labels Classes::inferred(std::string_view label) const {
  constexpr std::int64_t many_values = 100;
  const std::int64_t count = std::ssize(classes_);
  if (are_names_ || numbers_ < count) return Labels::classes;
  std::int64_t rows = 0;
  for (const Class& each : classes_) rows += each.rows;
  const auto [first, last] = std::ranges::minmax_element(classes_, {}, &Class::value);
  const double span = *last->value - *first->value + 1;
  const bool starts_as_classes = *first->value == 0 || *first->value == 1;
  const bool recur = 2 * count <= rows;
  const auto is_sparse = [&](double times) { return span > times * static_cast<double>(count); };
  if (has_fraction_) {
    if (!recur) return Labels::values;
  } else if (count <= few_values) {
    if (count <= 2 || recur || (starts_as_classes && !is_sparse(1))) return Labels::classes;
  } else if (starts_as_classes && !is_sparse(1.1)) {
    if (recur && !is_sparse(1)) return Labels::classes;
  } else if (name_key(label) != "class" && !name_key(label).starts_with("label") &&
             (count > many_values || !recur || is_sparse(3))) {
    return Labels::values;
  }
  require_distinct_numbers();
  fail(
      Errc::invalid_argument,
      "the label {} has {} different numbers in {} rows, from {} to {}. They could be classes or a "
      "quantity. Set the option \"labels\" to classes or values",
      in_quotes(label), count, rows, first->name, last->name);
}

void Classes::require_distinct_numbers() const {
  if (are_names_) return;
  std::map<double, const Class*> by_value;
  for (const Class& each : classes_) {
    if (!each.value || std::abs(*each.value) >= largest_exact_whole) continue;
    const auto [other, is_new] = by_value.emplace(*each.value, &each);
    if (is_new) continue;
    fail(Errc::bad_format,
         "{}: the labels {} and {} could be one number or two classes. Spell them alike, or name "
         "their column in the option \"categorical\" to keep them apart",
         each.first_location, in_quotes(other->second->name), in_quotes(each.name));
  }
}

Classes::Sorted Classes::sorted() const {
  std::int64_t numbers_less_words = 0;
  for (const Class& each : classes_) numbers_less_words += each.value ? each.rows : -each.rows;
  const bool are_numbers = numbers_ == std::ssize(classes_);
  for (const Class& each : classes_) {
    if (are_names_ || each.value || each.rows > 1 || numbers_less_words <= 0) continue;
    fail(Errc::bad_format,
         "{}: the label {} is not a number, as most others are, and it occurs only here",
         each.first_location, in_quotes(each.name));
  }

  std::vector<std::size_t> order(classes_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::pair(are_numbers ? classes_[i].value.value_or(0) : 0,
                     std::string_view(classes_[i].name));
  });
  Sorted result{.indices = std::vector<std::int64_t>(order.size())};
  for (const std::size_t i : order) {
    result.indices[i] = std::ssize(result.names);
    result.names.push_back(classes_[i].name);
  }
  return result;
}

}  // namespace troupe::detail
