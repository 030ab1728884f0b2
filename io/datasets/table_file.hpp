#pragma once

#include "io/datasets/columns.hpp"
#include "io/tables/cell_reader.hpp"
#include "io/tables/table_layout.hpp"

namespace troupe::detail {

/// One pass over the rows of a table. Its cells are addressed by their position, from 0.
class TableFile {
 public:
  TableFile(const Opener& open, const DatasetOptions& options);

  const Path& path() const { return reader_.path(); }
  /// Leaves out the columns that have neither a name nor cells.
  const Columns& columns() const { return columns_; }
  /// The decimal mark to try first, until a cell has shown which it is.
  char likely_mark() const { return mark_.value_or(layout_.separator == ';' ? ',' : '.'); }
  /// Names a column whose cells may show the decimal mark.
  void add_number_column(std::size_t column) { number_columns_.push_back(column); }

  /// Goes to the next row, if there is one. Throws if the row is not as wide as the table.
  bool next();
  std::string_view text_at(std::size_t column) const { return row_[column].text; }
  /// Nothing if the cell is missing. Throws if it is not a number that f32 can hold.
  std::optional<float> number_at(std::size_t column);
  /// The cell as the name of a class. All spellings that can only be one number give one name.
  std::string class_at(std::size_t column);

  std::string location_of(std::size_t column) const;
  [[noreturn]] void refuse(std::size_t column, std::string_view reason) const;

 private:
  std::span<const Cell> next_data(CellReader& reader) const;
  char decimal_mark(std::size_t column);
  bool learn_mark_from(const Cell& cell, std::size_t column);

  Opener open_;
  const DatasetOptions& options_;
  TableLayout layout_;
  CellReader reader_;
  Columns columns_;
  std::vector<bool> is_blank_;  // By position, up to the last of `columns_`.
  std::vector<std::size_t> number_columns_;
  std::optional<char> mark_;
  std::string evidence_;  // For a message: the cell that showed the mark.
  std::span<const Cell> row_;
};

}  // namespace troupe::detail
