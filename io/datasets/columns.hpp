#pragma once

#include <algorithm>
#include <set>

#include "io/datasets/classes.hpp"
#include "io/files/file.hpp"

namespace troupe::detail {

inline constexpr std::int64_t most_categories = 1000;

/// A column of a table or of a matrix, or a feature of an example.
struct Column {
  std::string name;             ///< Empty if the file has no header.
  std::size_t position = 0;     ///< In its file, counted from 0.
  bool is_index = false;        ///< Whether it has the row names of pandas or R.
  bool starts_as_text = false;  ///< Whether it has text in the first rows of a table.

  /// For a message: the name in quotes, or else the number.
  std::string display_name() const;
};
using Columns = std::vector<Column>;

/// For each column of one file, its position in another file that has it.
using Matches = std::vector<std::optional<std::size_t>>;

bool is_named_as_id(std::string_view name);
bool have_names(const Columns& columns);
/// Matches by name if both files have names, and otherwise in order if they are equally wide.
Matches match_columns(const Columns& first, const Columns& other);
/// The columns of `first` that `other` lacks.
Columns unmatched_columns(const Columns& first, const Columns& other);
/// A sentence for a message, which lists the first few columns.
std::string describe_columns(const Columns& columns);
/// Whether `name` is the option "label" or, without that, is a usual name for labels.
bool names_label(const DatasetOptions& options, std::string_view name);

/// Statistics of one column, in memory that does not grow with the rows.
class ColumnProfile {
 public:
  explicit ColumnProfile(std::string_view name) : is_named_as_id_(is_named_as_id(name)) {}

  void begin_file() { previous_.reset(); }
  void add_number(double number);
  /// Adds a cell of a table. `mark` is the decimal mark to try first.
  void add_cell(std::string_view cell, char mark);

  std::int64_t rows() const { return numbers_ + words_ + missing_; }
  std::int64_t missing() const { return missing_; }
  std::int64_t empty() const { return empty_; }
  /// False for a column of numbers, even if it has a few words that may be typos.
  bool is_text() const;
  /// Whether it is text that seldom recurs, such as names, or has too many categories.
  bool is_free_text() const;
  /// Its different words, of which at most `most_categories` + 1 are kept.
  const std::set<std::string, std::less<>>& spellings() const { return spellings_; }
  /// Whether it is text, or a few whole numbers that recur.
  bool looks_like_classes() const;
  /// Whether it has whole numbers that seldom recur, and a name such as "id".
  bool is_identifier() const;
  /// Whether its numbers count the rows, perhaps with gaps or shuffled.
  bool is_counter() const;
  /// False once no further rows could make it a counter or an identifier.
  bool may_be_counter() const { return is_whole_ && (is_named_as_id_ || !has_repeat_); }

 private:
  bool is_named_as_id_;
  std::int64_t numbers_ = 0;
  std::int64_t words_ = 0;
  std::int64_t missing_ = 0;
  std::int64_t empty_ = 0;  // How many of the missing cells are empty.
  std::set<std::string, std::less<>> spellings_;

  // The members below are updated only while all numbers are whole.
  bool is_whole_ = true;
  std::vector<std::int64_t> values_;  // The first `few_values` + 1 different ones.
  bool has_repeat_ = false;           // Whether one of `values_` has recurred.
  std::optional<std::int64_t> previous_;
  std::int64_t least_step_ = std::numeric_limits<std::int64_t>::max();
  std::int64_t greatest_step_ = std::numeric_limits<std::int64_t>::min();
  std::int64_t least_ = std::numeric_limits<std::int64_t>::max();
  std::int64_t greatest_ = std::numeric_limits<std::int64_t>::min();
  std::uint64_t sum_of_squares_ = 0;  // Wraps around. It tells a shuffled range.
};

/// The columns of the first training file, and their profiles over all training files.
struct DataProfile {
  /// Returns where the file has each column. Throws unless it has the columns of the first file.
  Matches begin_file(const Path& file, const Columns& file_columns);
  bool may_find_counter() const {
    return std::ranges::any_of(profiles, &ColumnProfile::may_be_counter);
  }

  const DatasetOptions& options;
  Path path;
  Columns columns;
  std::vector<ColumnProfile> profiles;
};

}  // namespace troupe::detail
