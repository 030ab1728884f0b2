#pragma once

#include <csv.h>

#include "io/files/stream.hpp"

namespace troupe::detail {

struct Cell {
  std::string_view text;  ///< UTF-8, trimmed, and without its quotes.
  std::int64_t line = 0;  ///< The line on which the cell starts, counted from 1.
};

/// Splits UTF-8 into rows and cells with libcsv. A space as the separator stands for any run of
/// spaces and tabs. libcsv counts no lines, so this class feeds it one line at a time.
class CellReader {
 public:
  CellReader(std::unique_ptr<Stream> input, char separator);
  ~CellReader() { csv_free(&parser_); }

  /// The next row that is not empty, or no cells at the end. The cells last until the next call.
  std::span<const Cell> next();
  const Path& path() const { return input_->path(); }

 private:
  void add_cell(const char* data, std::size_t size);
  /// Gives libcsv a part of a line, or a line end.
  void parse(std::string_view text);
  void read_row();
  [[noreturn]] void refuse(std::string_view reason) const;

  std::unique_ptr<Stream> input_;
  csv_parser parser_{};
  std::exception_ptr error_;  // From a callback, since an exception must not pass through C.
  std::int64_t line_ = 1;
  std::int64_t cell_line_ = 1;
  bool has_row_ended_ = false;
  bool is_last_cell_null_ = false;
  std::string text_;  // The row's cells, end to end.
  std::vector<Cell> cells_;
};

}  // namespace troupe::detail
