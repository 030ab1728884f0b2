#include "io/tables/table_layout.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/tables/cell_reader.hpp"
#include "io/tables/numbers.hpp"

namespace troupe::detail {
namespace {

using Kind = TableLayout::Kind;

struct SampleRow {
  std::int64_t line = 0;
  std::vector<std::string> cells;
  std::vector<Kind> kinds;  ///< Up to the last cell that is not empty.

  Kind kind(std::size_t column) const {
    return column < kinds.size() ? kinds[column] : Kind::empty;
  }
  std::int64_t count(Kind wanted) const { return std::ranges::count(kinds, wanted); }
  std::int64_t filled() const { return std::ssize(kinds) - count(Kind::empty); }
};

struct Sample {
  char separator = ',';
  Path path;
  std::vector<SampleRow> rows;
  std::exception_ptr fault;  ///< The error that ended the sample early, if any.
};

SampleRow sample_row(std::span<const Cell> cells) {
  SampleRow row{.line = cells[0].line};
  for (const Cell& cell : cells) {
    row.cells.emplace_back(cell.text);
    row.kinds.push_back(cell.text.empty()              ? Kind::empty
                        : looks_like_number(cell.text) ? Kind::number
                                                       : Kind::text);
  }
  while (row.kinds.back() == Kind::empty) row.kinds.pop_back();
  return row;
}

/// The first rows, from `first_line` on.
Sample take_sample(const Opener& open, char separator, std::int64_t first_line) {
  constexpr std::size_t most_rows = 200;
  constexpr std::size_t enough_rows = 8;
  constexpr std::size_t enough_bytes = 1U << 20U;
  CellReader reader(open(), separator);
  Sample sample{separator, reader.path()};
  try {
    std::size_t bytes = 0;
    while (sample.rows.size() < (bytes < enough_bytes ? most_rows : enough_rows)) {
      const std::span<const Cell> cells = reader.next();
      if (cells.empty()) break;
      if (cells[0].line < first_line) continue;
      for (const Cell& cell : cells) bytes += cell.text.size() + 1;
      sample.rows.push_back(sample_row(cells));
    }
  } catch (const Error& error) {
    if (error.code() != Errc::bad_format) throw;
    sample.fault = std::current_exception();  // Another separator may not meet this error.
  }
  return sample;
}

/// Whether there are several rows, which all have the same number of cells, and `least` or more.
bool is_grid(std::span<const SampleRow> rows, std::size_t least) {
  return rows.size() > 1 && std::ranges::all_of(rows, [&](const SampleRow& row) {
           return row.cells.size() >= least && row.cells.size() == rows[0].cells.size();
         });
}

/// Whether `rows` have no `character` but inside numbers, as a decimal mark or between thousands.
bool is_only_in_numbers(std::span<const SampleRow> rows, char character) {
  return std::ranges::all_of(rows, [&](const SampleRow& row) {
    return std::ranges::all_of(row.cells, [&](const std::string& cell) {
      return cell.find(character) == std::string::npos || looks_like_number(cell);
    });
  });
}

/// Tries each separator, and keeps the one that gives the most numbers, or else the most rows of
/// several cells. Commas lose a tie, since they may be decimal marks. Spaces are tried only if no
/// other separator gives numbers or a grid, since they also occur inside cells.
Sample best_sample(const Opener& open, std::int64_t first_line) {
  std::optional<Sample> best;
  using Score = std::pair<std::int64_t, std::int64_t>;
  Score best_score;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const std::span<const SampleRow> rows = best ? best->rows : std::span<const SampleRow>();
    if (separator == ' ' && (best_score.first > 0 || is_grid(rows.subspan(rows.size() / 2), 3)))
      break;
    Sample sample = take_sample(open, separator, first_line);
    // The commas of "1,234,567;x" are not separators, though they would give more numbers.
    const bool first_row_lacks_it = !sample.rows.empty() && sample.rows[0].cells.size() == 1;
    if (is_grid(rows, 2) && (first_row_lacks_it || is_only_in_numbers(rows, separator))) continue;
    Score score;
    for (const SampleRow& row : sample.rows) {
      if (row.cells.size() < 2) continue;
      score.first += row.count(Kind::number);
      score.second += separator == ' ' ? 0 : 1;
    }
    // If no separator splits the rows, an error such as too many cells may be the reason.
    const bool explains = best && best_score == Score() && sample.fault && !best->fault;
    if (best && score <= best_score && !explains) continue;
    best = std::move(sample);
    best_score = score;
  }
  if (best->fault) std::rethrow_exception(best->fault);
  if (best->rows.empty()) bad_file(best->path, "it has no rows");
  return std::move(*best);
}

/// Groups the rows by the kinds of their cells, and gives the kinds of the group with the most
/// numbers. A tie goes to the group that ends later.
std::vector<Kind> usual_kinds(std::span<const SampleRow> rows) {
  std::map<std::vector<Kind>, std::pair<std::int64_t, std::int64_t>> weights;
  for (const SampleRow& row : rows) {
    auto& [numbers, last_line] = weights[row.kinds];
    numbers += row.count(Kind::number);
    last_line = row.line;
  }
  return std::ranges::max_element(weights, {}, [](const auto& each) { return each.second; })->first;
}

/// A year in the title of a table of words does not make a column of numbers.
std::span<const SampleRow> without_numbered_title(std::span<const SampleRow> rows) {
  const auto has_number = [](const SampleRow& row) { return row.count(Kind::number) > 0; };
  return rows.size() > 3 && std::ranges::none_of(rows.subspan(1), has_number) ? rows.subspan(1)
                                                                              : rows;
}

/// Tells titles, the header and the data apart, by how each row differs from the usual kinds.
class HeaderSearch {
 public:
  HeaderSearch(const Sample& sample, const NamesLabel& names_label)
      : path_(sample.path),
        rows_(sample.rows),
        names_label_(names_label),
        usual_(usual_kinds(without_numbered_title(rows_))) {
    while (first_data_ < rows_.size() && !is_data(rows_[first_data_])) ++first_data_;
    // With no numbers to go by, the data starts where words first recur, or else after the
    // first full row.
    if (first_data_ < rows_.size()) return;
    is_all_text_ = true;
    std::size_t full = 0;
    while (full < rows_.size() && !is_full(rows_[full])) ++full;
    if (full == rows_.size()) return;
    first_data_ = full;
    if (has_recurring_word(full) && !has_label_name(rows_[full])) return;
    ++first_data_;
    // A full row that an empty line follows was a title, and the next row is the header.
    if (first_data_ + 1 < rows_.size() && rows_[first_data_].line > rows_[full].line + 1 &&
        rows_[first_data_ + 1].line == rows_[first_data_].line + 1 &&
        !has_recurring_word(first_data_)) {
      ++first_data_;
    }
  }

  std::optional<std::size_t> header() const {
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < first_data_; ++i) {
      if (!is_full(rows_[i]) || !reads_as_names(rows_[i])) continue;
      // A title can have as many commas as the header, but precedes an empty line or names no
      // label.
      if (!found || (!has_label_name(rows_[*found]) &&
                     (has_label_name(rows_[i]) || rows_[i].line > rows_[i - 1].line + 1))) {
        found = i;
      }
    }
    if (found) return found;
    // A row of names with too few cells is still the header, so that its width gets reported.
    if (first_data_ > 0 && rows_[first_data_ - 1].filled() > 1 &&
        reads_as_names(rows_[first_data_ - 1]))
      return first_data_ - 1;
    const std::size_t first = first_without_header();
    if (first < rows_.size() && is_header_of_numbers(first)) return first;
    return std::nullopt;
  }

  /// Without a header, titles are the rows at the top that have no number.
  std::size_t first_without_header() const {
    std::size_t first = 0;
    while (first < first_data_ && first + 1 < rows_.size() &&
           rows_[first].count(Kind::number) == 0 && !is_full(rows_[first])) {
      ++first;
    }
    return first;
  }

 private:
  /// How many of the columns of numbers have that kind of cell in `row`.
  std::int64_t under_numbers(const SampleRow& row, Kind kind) const {
    std::int64_t count = 0;
    for (std::size_t i = 0; i < usual_.size(); ++i) {
      if (usual_[i] == Kind::number && row.kind(i) == kind && !marks_missing(row.cells[i])) ++count;
    }
    return count;
  }

  bool is_data(const SampleRow& row) const {
    const std::int64_t columns = std::ssize(usual_) - std::ranges::count(usual_, Kind::empty);
    return under_numbers(row, Kind::number) > 0 && under_numbers(row, Kind::text) == 0 &&
           2 * row.filled() > columns;
  }

  /// Whether `row` fills every column but the first, which pandas leaves empty in a header.
  bool is_full(const SampleRow& row) const {
    for (std::size_t i = 1; i < usual_.size(); ++i) {
      if (usual_[i] != Kind::empty && row.kind(i) == Kind::empty) return false;
    }
    return true;
  }

  bool has_label_name(const SampleRow& row) const {
    return std::ranges::any_of(row.cells, names_label_);
  }

  bool reads_as_names(const SampleRow& row) const {
    const std::int64_t numbers = under_numbers(row, Kind::number);
    const std::int64_t words = under_numbers(row, Kind::text);
    if (numbers == 0) return words > 0 || is_all_text_;
    return words > numbers + 1 || has_label_name(row);
  }

  /// Whether a word of this row recurs in its column, in a later row that is not a copy of this
  /// one.
  bool has_recurring_word(std::size_t index) const {
    const SampleRow& row = rows_[index];
    return std::ranges::any_of(rows_.subspan(index + 1), [&](const SampleRow& other) {
      if (other.cells == row.cells) return false;
      for (std::size_t i = 0; i < std::min(row.kinds.size(), other.kinds.size()); ++i) {
        if (row.kinds[i] == Kind::text && row.cells[i] == other.cells[i]) return true;
      }
      return false;
    });
  }

  /// Columns may be named by years, by wavelengths or, as pandas does, by 0, 1, 2. Throws if in
  /// doubt.
  bool is_header_of_numbers(std::size_t index) const {
    const SampleRow& row = rows_[index];
    std::int64_t counted = 0;
    bool is_doubtful = false;
    for (std::size_t i = 0; i < row.kinds.size(); ++i) {
      if (row.cells[i] == std::to_string(counted)) ++counted;
      if (row.kinds[i] != Kind::text || marks_missing(row.cells[i])) continue;
      std::map<std::string_view, int> seen;
      for (const SampleRow& other : rows_.subspan(index))
        ++seen[i < other.cells.size() ? other.cells[i] : std::string_view()];
      if (seen[row.cells[i]] > 1) continue;
      if (names_label_(row.cells[i])) return true;
      // The row is suspect if it has the only word of this column that does not recur.
      is_doubtful |= seen.size() > 1 && i < usual_.size() && usual_[i] == Kind::text &&
                     std::ranges::count(seen, 1, [](const auto& each) { return each.second; }) == 1;
    }
    if (is_doubtful && has_recurring_word(index)) is_doubtful = false;
    if (!is_doubtful && (counted < 3 || counted < row.count(Kind::number))) return false;
    bad_file(path_,
             "line {0}, column 1: this row could be the header or data. Set the option \"header\" "
             "to {0} if it is the header, and to 0 if there is none",
             row.line);
  }

  const Path& path_;
  std::span<const SampleRow> rows_;
  const NamesLabel& names_label_;
  std::vector<Kind> usual_;
  std::size_t first_data_ = 0;
  bool is_all_text_ = false;
};

/// R writes a name before each row, and no cell for those in the header.
bool has_row_names(std::span<const SampleRow> data, std::size_t named_columns) {
  constexpr std::size_t enough_rows = 20;
  std::set<std::string_view> names;
  bool is_last_filled = false;
  for (const SampleRow& row : data) {
    if (row.cells.size() != named_columns + 1 || !names.insert(row.cells[0]).second) return false;
    const std::string& name = row.cells[0];
    // In a few rows, distinct whole numbers may just be the digits before a decimal comma.
    const bool is_row_number = data.size() > enough_rows
                                   ? name.find_first_not_of("0123456789") == std::string::npos
                                   : name == std::to_string(names.size());
    if (row.kind(0) != Kind::text && !is_row_number) return false;
    is_last_filled |= row.kinds.size() == row.cells.size();
  }
  return is_last_filled;
}

}  // namespace

TableLayout find_layout(const Opener& open, std::optional<std::int64_t> header_line,
                        const NamesLabel& names_label) {
  const Sample sample = best_sample(open, header_line.value_or(0));
  if (header_line > 0 && sample.rows[0].line != *header_line)
    bad_file(sample.path, "line {} is empty, so it cannot be the header", *header_line);
  const HeaderSearch search(sample, names_label);
  std::optional<std::size_t> header = header_line ? std::nullopt : search.header();
  if (header_line > 0) header = 0;
  const auto data =
      std::span(sample.rows).subspan(header ? *header + 1 : search.first_without_header());
  if (data.empty()) bad_file(sample.path, "it has a header, but no rows");

  TableLayout layout{
      .separator = sample.separator, .first_line = data[0].line, .kinds = usual_kinds(data)};
  if (header) {
    layout.names = sample.rows[*header].cells;
    if (layout.separator == ' ' && layout.names[0] == "#") layout.names.erase(layout.names.begin());
    if (has_row_names(data, layout.names.size())) layout.names.insert(layout.names.begin(), "");
    layout.kinds.resize(layout.names.size());
  } else {
    const auto width = [](const SampleRow& row) { return row.cells.size(); };
    const std::size_t narrowest = width(*std::ranges::min_element(data, {}, width));
    layout.kinds.resize(std::max(layout.kinds.size(), narrowest));
  }
  // A column is empty only if it is so in every row.
  for (const SampleRow& row : data) {
    for (std::size_t i = 0; i < layout.kinds.size(); ++i) {
      if (layout.kinds[i] == Kind::empty) layout.kinds[i] = row.kind(i);
    }
  }
  return layout;
}

}  // namespace troupe::detail
