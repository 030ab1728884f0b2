#include "io/datasets/columns.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "io/datasets/sources.hpp"
#include "io/tables/numbers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {

bool is_named_as_id(std::string_view name) {
  constexpr std::array usual{"index",     "idx", "row", "rowid", "rownames",
                             "rownumber", "no",  "no.", "#"};
  const std::vector<std::string> words = words_in(name);
  return (!words.empty() && (words.back() == "id" || words.front() == "id")) ||
         std::ranges::find(usual, name_key(name)) != usual.end();
}

bool have_names(const Columns& columns) {
  return std::ranges::any_of(columns, [](const Column& column) { return !column.name.empty(); });
}

Matches match_columns(const Columns& first, const Columns& other) {
  Matches matches(first.size());
  if (have_names(first) && have_names(other)) {
    // Columns of one name match in their order.
    const auto key = [](const Column& column) {
      return column.is_index ? "" : name_key(column.name);
    };
    std::multimap<std::string, std::size_t> unmatched;
    for (const Column& column : other) unmatched.emplace(key(column), column.position);
    for (std::size_t i = 0; i < first.size(); ++i) {
      const auto found = unmatched.lower_bound(key(first[i]));
      if (found == unmatched.end() || found->first != key(first[i])) continue;
      matches[i] = found->second;
      unmatched.erase(found);
    }
  } else if (first.size() == other.size()) {
    std::ranges::transform(other, matches.begin(), &Column::position);
  }
  return matches;
}

std::string shown(const Column& column) {
  return column.name.empty() ? std::to_string(column.position + 1) : in_quotes(column.name);
}

std::string listed(const Columns& columns) {
  constexpr std::size_t most = 20;
  if (!have_names(columns)) return fmt::format("It has no header, and {} columns", columns.size());
  std::string list = "It has ";
  for (std::size_t i = 0; i < std::min(columns.size(), most); ++i)
    list += (i == 0 ? "" : ", ") + shown(columns[i]);
  return columns.size() > most ? fmt::format("{} and {} more", list, columns.size() - most) : list;
}

bool names_label(const DatasetOptions& options, std::string_view name) {
  constexpr std::array usual{"label", "labels", "class", "target"};
  const std::string key = name_key(name);
  if (!options.label.empty()) return key == name_key(options.label);
  return std::ranges::find(usual, key) != usual.end();
}

ColumnProfile::ColumnProfile(std::string_view name) : is_named_as_id_(is_named_as_id(name)) {}

void ColumnProfile::add_number(double number) {
  ++numbers_;
  is_whole_ = is_whole_ && number == std::trunc(number) && std::abs(number) < 0x1p62;
  if (!is_whole_) return;
  const auto whole = static_cast<std::int64_t>(number);
  if (std::ssize(values_) <= few_values) {
    const bool is_known = std::ranges::find(values_, whole) != values_.end();
    if (!is_known) values_.push_back(whole);
    has_repeat_ |= is_known;
  }
  if (previous_) {
    least_step_ = std::min(least_step_, whole - *previous_);
    greatest_step_ = std::max(greatest_step_, whole - *previous_);
  }
  previous_ = whole;
  least_ = std::min(least_, whole);
  greatest_ = std::max(greatest_, whole);
  sum_of_squares_ += static_cast<std::uint64_t>(whole) * static_cast<std::uint64_t>(whole);
}

void ColumnProfile::add_cell(std::string_view cell, char mark) {
  std::optional<double> number = parse_number(cell, mark);
  if (!number) number = parse_number(cell, mark == '.' ? ',' : '.');
  if (number) {
    add_number(*number);
  } else if (marks_missing(cell)) {
    ++missing_;
    empty_ += cell.empty() ? 1 : 0;
  } else if (is_amount(cell) || has_unsupported_grouping(cell)) {
    add_number(NAN);  // The cell is then refused as a number, and not taken for a category.
  } else {
    ++words_;
    if (std::ssize(spellings_) <= most_categories && !spellings_.contains(cell))
      spellings_.emplace(cell);
  }
}

bool ColumnProfile::is_text() const {
  if (numbers_ == 0) return words_ > 0;
  // One or two words among measurements more likely stand for missing ones, however often they
  // come.
  const std::int64_t count = std::ssize(spellings_);
  const bool are_few_numbers = is_whole_ && greatest_ - least_ < 100;
  if (words_ > numbers_) return are_few_numbers || count > 2;
  return 10 * words_ > numbers_ && count > (are_few_numbers ? 2 : few_values);
}

bool ColumnProfile::is_free_text() const {
  const std::int64_t count = std::ssize(spellings_);
  return is_text() && (count > most_categories || (count > few_values && 2 * count > words_));
}

bool ColumnProfile::looks_like_classes() const {
  const std::int64_t count = std::ssize(values_);
  return is_text() || (is_whole_ && count > 1 && count <= few_values && 2 * count <= numbers_);
}

bool ColumnProfile::is_identifier() const {
  return is_named_as_id_ && is_whole_ && words_ == 0 && numbers_ > 1 &&
         (!has_repeat_ || std::ssize(values_) > few_values);
}

bool ColumnProfile::is_counter() const {
  // A measurement that fewer rows are sorted by may well have no value twice.
  constexpr std::int64_t enough_for_gaps = 50;
  if (!is_whole_ || words_ > 0 || numbers_ <= few_values) return false;
  const bool is_monotonic =
      least_step_ <= greatest_step_ && (least_step_ > 0 || greatest_step_ < 0);
  if (is_monotonic && (least_step_ == greatest_step_ || numbers_ > enough_for_gaps)) return true;
  if (greatest_ - least_ + 1 != numbers_) return false;
  std::uint64_t squares = 0;
  for (std::int64_t each = least_; each <= greatest_; ++each)
    squares += static_cast<std::uint64_t>(each) * static_cast<std::uint64_t>(each);
  return squares == sum_of_squares_;
}

Matches Survey::begin_file(const Path& path, const Columns& columns) {
  if (columns_.empty()) {
    path_ = path;
    columns_ = columns;
    for (const Column& column : columns) profiles_.emplace_back(column.name);
  }
  Matches matches = match_columns(columns_, columns);
  if (!options_->as_release_0_1) require_agreement(path, columns, matches);
  for (ColumnProfile& profile : profiles_) profile.begin_file();
  return matches;
}

void Survey::require_agreement(const Path& path, const Columns& columns,
                               const Matches& matches) const {
  const auto refuse = [&](const std::string& difference) {
    bad_file(path, "its columns are not those of {}: {}", path_.string(), difference);
  };
  if (have_names(columns) && !have_names(columns_)) refuse("it has a header, and that has none");
  if (!have_names(columns) && columns.size() != columns_.size())
    refuse(fmt::format("it has {}, and that has {}", columns.size(), columns_.size()));
  const auto matters = [&](const Column& column) {
    return !column.is_index && std::ranges::none_of(options_->ignore, [&](const auto& name) {
      return name_key(name) == name_key(column.name);
    });
  };
  std::set<std::size_t> matched;
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (matches[i]) matched.insert(*matches[i]);
    if (!matches[i] && matters(columns_[i])) refuse("it has no column " + shown(columns_[i]));
  }
  for (const Column& column : columns) {
    if (!matched.contains(column.position) && matters(column))
      refuse("only it has the column " + shown(column));
  }
}

bool Survey::may_find_counter() const {
  return std::ranges::any_of(profiles_, &ColumnProfile::may_be_counter);
}

}  // namespace troupe::detail
