#include "io/tables/cell_reader.hpp"

#include "io/files/checks.hpp"
#include "io/files/formats.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {

constexpr unsigned char csv_options = CSV_STRICT | CSV_REPALL_NL | CSV_EMPTY_IS_NULL;

CellReader::CellReader(std::unique_ptr<Stream> input, char separator) : input_(std::move(input)) {
  csv_init(&parser_, csv_options);
  csv_set_delim(&parser_, separator);
  csv_set_blk_size(&parser_, 1U << 16U);  // libcsv grows a cell's buffer by this fixed step.
  // libcsv has only one delimiter. A tab ends a cell as a terminator, which `on_row_end` ignores.
  if (separator == ' ')
    csv_set_term_func(&parser_, [](unsigned char c) -> int { return c == '\t' || c == '\n'; });
}

void CellReader::refuse(std::string_view reason) const {
  bad_file(path(), "line {}, column {}: {}", cell_line_, cells_.size() + 1, reason);
}

void CellReader::add_cell(const char* data, std::size_t size) {
  // libcsv gives a null cell between two spaces of a run. Only one that ends the row is a cell.
  if (is_last_cell_null_ && !cells_.empty() && csv_get_delim(&parser_) == ' ') cells_.pop_back();
  is_last_cell_null_ = data == nullptr;
  std::string_view text(data, size);
  if (cells_.size() == 1'000'000) refuse("the row is over the limit of 1,000,000 cells");
  // A control character in the first line shows a binary file.
  const auto is_binary = [&](unsigned char c) { return c == 0 || (c < '\t' && line_ == 1); };
  const bool is_plain = std::ranges::all_of(text, [](signed char c) { return c >= ' '; });
  if (!is_plain && (std::ranges::any_of(text, is_binary) || !is_utf8(text))) {
    refuse(
        fmt::format("it is not text in UTF-8. If the file has another encoding, such as "
                    "windows-1252 or UTF-16, name that with the option \"encoding\". "
                    "Otherwise it is {}damaged",
                    cell_line_ == 1 ? fmt::format("not {}, or is ", dataset_formats) : ""));
  }
  text = trimmed(text);
  text_ += text;
  cells_.push_back({text, std::exchange(cell_line_, line_)});
}

void CellReader::parse(std::string_view text) {
  const auto on_cell = [](void* data, std::size_t size, void* reader) noexcept {
    CellReader& self = *static_cast<CellReader*>(reader);
    try {
      if (!self.error_) self.add_cell(static_cast<const char*>(data), size);
    } catch (...) {
      self.error_ = std::current_exception();
    }
  };
  const auto on_row_end = [](int terminator, void* reader) noexcept {
    static_cast<CellReader*>(reader)->has_row_ended_ = terminator != '\t';
  };
  while (true) {
    text.remove_prefix(csv_parse(&parser_, text.data(), text.size(), on_cell, on_row_end, this));
    if (error_) std::rethrow_exception(error_);
    if (text.empty()) return;
    if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
    // A stray quote, as in `5" nail` or `"Big" Joe`, is text, and the cell ends at the next
    // separator. libcsv's lenient mode alone would join all rows up to the next quote.
    csv_set_opts(&parser_, csv_options & ~CSV_STRICT);
    csv_parse(&parser_, text.data(), 1, on_cell, on_row_end, this);
    csv_set_opts(&parser_, csv_options);
    if (text[0] != '"') parser_.quoted = 0;  // After a quote, libcsv may still close the cell.
    text.remove_prefix(1);
  }
}

void CellReader::read_row() {
  cell_line_ = line_;
  has_row_ended_ = false;
  for (std::size_t row_bytes = 0; !has_row_ended_;) {
    const std::string_view ahead = input_->peek(1);
    const auto* end = std::ranges::find_if(ahead, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view line(ahead.begin(), end);
    row_bytes += line.size() + 1;
    if (row_bytes > 16U << 20U)
      refuse("the row is over the limit of 16 MiB. Is a quote not closed?");
    parse(line.substr(0, line.find_last_not_of('\x1A') + 1));  // DOS ends a file with 0x1A.
    input_->skip(line.size());
    if (end == ahead.end() && !ahead.empty()) continue;
    parse("\n");
    if (ahead.empty() && !has_row_ended_) refuse("its quote is never closed");
    for (const char c : {'\r', '\n'}) input_->skip(input_->peek(1).starts_with(c) ? 1 : 0);
    ++line_;
  }
}

std::span<const Cell> CellReader::next() {
  text_.clear();
  for (std::int64_t empty_rows = 0; text_.empty(); ++empty_rows) {
    if (input_->peek(1).empty()) return {};
    // A spreadsheet may save all of its 1,048,576 rows.
    if (empty_rows > 2'000'000)
      bad_file(path(), "line {}: the limit is 2,000,000 empty rows on end", line_);
    cells_.clear();
    read_row();
  }
  // libcsv has reused the buffer that the cells point to, so only their sizes still hold.
  const char* start = text_.data();
  for (Cell& cell : cells_)
    cell.text = {std::exchange(start, start + cell.text.size()), cell.text.size()};
  return cells_;
}

}  // namespace troupe::detail
