#pragma once

#include "io/datasets/columns.hpp"

namespace troupe::detail {

enum class ColumnSource : std::uint8_t {
  table,     ///< A table or a matrix, in which the first and the last column are likely labels.
  examples,  ///< TFRecord examples, whose features have no order.
  features,  ///< A matrix whose labels are in another array.
};

/// A column that is used as a feature or as the label.
struct UsedColumn {
  std::size_t index = 0;  ///< Among the columns of the first training file.
  const Column* column = nullptr;
  const ColumnProfile* profile = nullptr;
  bool is_categorical = false;  ///< Whether the option "categorical" names it.
  ColumnEncoding encoding;      ///< The readers fill in what only the rows can show.
};

/// Which columns of the training files are the features and the label, and how each is encoded.
class ColumnPlan {
 public:
  /// Throws if an option names no column, or if the label is in doubt.
  ColumnPlan(DataProfile data, ColumnSource column_source);

  struct Positions {
    std::vector<std::size_t> features;
    std::size_t label = 0;
  };
  /// Where one file has the used columns. Throws if it lacks any.
  Positions locate(const Path& path, const Columns& columns) const;
  /// Whether a file lacks the label, and has no unknown column that could be the label.
  bool lacks_label(const Columns& columns) const;
  /// Throws unless a file that has only numbers, its labels among them, can follow the plan.
  void require_numbers(const Path& path) const;
  /// Gives `data` the names, the encodings and the notes.
  void describe(Dataset& data) const;

  ColumnSource source;
  std::vector<UsedColumn> features;
  std::optional<UsedColumn> label;
  std::vector<std::string> notes;

 private:
  std::size_t find(std::string_view name) const;
  std::set<std::size_t> find_all(std::span<const std::string> names) const;
  UsedColumn use(std::size_t index) const;
  /// Why a column is not a feature by default. Null if it is one.
  const char* reason_to_leave_out(std::size_t index) const;
  std::size_t evident_label(std::span<const std::size_t> candidates) const;
  std::optional<std::size_t> label_of_release_0_1(std::span<const std::size_t> candidates) const;
  void choose_features(const std::set<std::size_t>& ignored);

  std::unique_ptr<const DataProfile> data_;  // Each `UsedColumn` points into it.
  std::set<std::size_t> kept_;
  std::set<std::size_t> categorical_;
};

}  // namespace troupe::detail
