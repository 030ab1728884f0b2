#include "io/datasets/columns.hpp"

#include "io/datasets/sources.hpp"
#include "io/tables/numbers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {

bool is_named_as_id(std::string_view name) {
  const std::vector<std::string> words = words_in(name);
  return (!words.empty() && (words.back() == "id" || words.front() == "id")) ||
         is_among(name_key(name),
                  {"index", "idx", "row", "rowid", "rownames", "rownumber", "no", "no.", "#"});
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

Columns unmatched_columns(const Columns& first, const Columns& other) {
  const Matches matches = match_columns(first, other);
  Columns unmatched;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (!matches[i]) unmatched.push_back(first[i]);
  }
  return unmatched;
}

std::string Column::display_name() const {
  return name.empty() ? std::to_string(position + 1) : in_quotes(name);
}

std::string describe_columns(const Columns& columns) {
  if (!have_names(columns)) return fmt::format("It has no header, and {} columns", columns.size());
  return "It has " + first_few(columns, &Column::display_name);
}

bool names_label(const DatasetOptions& options, std::string_view name) {
  if (!options.label.empty()) return name_key(name) == name_key(options.label);
  return is_among(name_key(name), {"label", "labels", "class", "target"});
}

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
  // One or two different words among measurements are likely marks for a missing value.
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
  // In a shorter table that is sorted by a measurement, that may rise strictly by chance.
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

Matches DataProfile::begin_file(const Path& file, const Columns& file_columns) {
  const auto refuse = [&](const std::string& difference) {
    bad_file(file, "its columns are not those of {}: {}", path.string(), difference);
  };
  const auto require_unused = [&](const Columns& unmatched, const char* complaint) {
    for (const Column& column : unmatched) {
      const auto names_it = [&](const auto& name) {
        return name_key(name) == name_key(column.name);
      };
      if (!column.is_index && std::ranges::none_of(options.ignore, names_it))
        refuse(complaint + column.display_name());
    }
  };
  if (columns.empty()) {
    path = file;
    columns = file_columns;
    for (const Column& column : columns) profiles.emplace_back(column.name);
  } else if (!options.as_release_0_1) {
    if (have_names(file_columns) && !have_names(columns))
      refuse("it has a header, and that has none");
    if (!have_names(file_columns) && file_columns.size() != columns.size())
      refuse(fmt::format("it has {}, and that has {}", file_columns.size(), columns.size()));
    require_unused(unmatched_columns(columns, file_columns), "it has no column ");
    require_unused(unmatched_columns(file_columns, columns), "only it has the column ");
  }
  for (ColumnProfile& profile : profiles) profile.begin_file();
  return match_columns(columns, file_columns);
}

}  // namespace troupe::detail
