#include "io/datasets/table_file.hpp"

#include "io/tables/numbers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {

TableFile::TableFile(const Opener& open, const DatasetOptions& options)
    : open_(as_text(open, options.encoding)),
      options_(options),
      layout_(find_layout(
          open_, options.header,
          [&](std::string_view name) { return !is_number(name) && names_label(options, name); })),
      reader_(open_(), layout_.separator),
      mark_(options.decimal) {
  const bool has_header = !layout_.names.empty();
  for (std::size_t i = 0; i < layout_.kinds.size(); ++i) {
    std::string name = has_header ? layout_.names[i] : "";
    if (name.empty() && layout_.kinds[i] == TableLayout::Kind::empty) continue;
    // pandas writes its index with no name, and calls it "Unnamed: 0" when it reads that back.
    const bool is_index = has_header && (columns_.empty() || name.starts_with("Unnamed: 0")) &&
                          (i == 0 || !options.as_release_0_1) &&
                          (name.empty() || name_key(name) == "unnamed:0");
    columns_.push_back({std::move(name), i, is_index, layout_.kinds[i] == TableLayout::Kind::text});
    is_blank_.resize(i, true);
    is_blank_.push_back(false);
  }
}

/// Skips titles and the header, which comes again where files were joined.
std::span<const Cell> TableFile::next_data(CellReader& reader) const {
  const auto is_header = [&](std::span<const Cell> row) {
    return std::ranges::equal(row, layout_.names, {}, &Cell::text) &&
           !std::ranges::all_of(row, is_number, &Cell::text);
  };
  std::span<const Cell> row = reader.next();
  while (!row.empty() && (row[0].line < layout_.first_line || is_header(row))) row = reader.next();
  return row;
}

bool TableFile::next() {
  row_ = next_data(reader_);
  if (row_.empty()) return false;
  const std::size_t width = is_blank_.size();
  if (row_.size() < width)
    refuse(row_.size(),
           fmt::format("the cell is missing: the row has {} of {}", row_.size(), width));
  for (std::size_t i = 0; i < row_.size(); ++i) {
    if (row_[i].text.empty() || (i < width && !is_blank_[i])) continue;
    refuse(i,
           fmt::format("{} is outside the table's columns{}", in_quotes(row_[i].text),
                       layout_.separator == ',' ? ". A cell with a comma in it needs quotes" : ""));
  }
  return true;
}

std::string TableFile::location_of(std::size_t column) const {
  const bool is_named = column < layout_.names.size() && !layout_.names[column].empty();
  return fmt::format("{}: line {}, column {}{}", path().string(),
                     row_[std::min(column, row_.size() - 1)].line, column + 1,
                     is_named ? " (" + in_quotes(layout_.names[column]) + ')' : "");
}

void TableFile::refuse(std::size_t column, std::string_view reason) const {
  const bool may_be_header = !options_.header && row_[0].line == layout_.first_line &&
                             (layout_.names.empty() || row_.size() != layout_.names.size() ||
                              std::ranges::none_of(row_, is_number, &Cell::text));
  fail(Errc::bad_format, "{}: {}{}", location_of(column), reason,
       may_be_header ? ". If the header is not where it was taken to be, set the option "
                       "\"header\" to its line, or to 0 for none"
                     : "");
}

/// The first number that can be read in only one way shows the mark. A second reader looks for it.
char TableFile::decimal_mark(std::size_t column) {
  if (mark_) return *mark_;
  CellReader ahead(open_(), layout_.separator);
  for (std::span<const Cell> row; !(row = next_data(ahead)).empty();) {
    for (const std::size_t i : number_columns_) {
      if (i < row.size() && learn_mark_from(row[i], i)) return *mark_;
    }
    if (column < row.size() && learn_mark_from(row[column], column)) return *mark_;
  }
  const std::string_view cell = text_at(column);
  // A file whose cells are separated by commas normally has decimal points.
  if (layout_.separator == ',' && cell.find(',') == std::string_view::npos) return *(mark_ = '.');
  const auto as = [&](char mark) { return class_name(parse_number(cell, mark).value_or(0)); };
  fail(Errc::bad_format,
       "{}: {} could be {} or {}, and no other cell shows which. Set the option \"decimal\" to "
       "\".\" or \",\"",
       location_of(column), in_quotes(cell), as('.'), as(','));
}

bool TableFile::learn_mark_from(const Cell& cell, std::size_t column) {
  if (cell.text.find_first_of(".,") == std::string_view::npos) return false;
  const bool takes_point = parse_number(cell.text, '.').has_value();
  if (takes_point == parse_number(cell.text, ',').has_value()) return false;
  mark_ = takes_point ? '.' : ',';
  evidence_ = fmt::format(", as {} in line {}, column {} shows", in_quotes(cell.text), cell.line,
                          column + 1);
  return true;
}

std::optional<float> TableFile::number_at(std::size_t column) {
  const std::string_view cell = text_at(column);
  const bool needs_mark =
      !mark_ && cell.find_first_of(".,") != std::string_view::npos && is_number(cell);
  const std::optional<double> number =
      parse_number(cell, needs_mark ? decimal_mark(column) : mark_.value_or('.'));
  if (number && std::isfinite(static_cast<float>(*number))) return static_cast<float>(*number);
  if (number) refuse(column, in_quotes(cell) + " is too large for f32");
  if (marks_missing(cell)) return std::nullopt;
  if (is_number(cell)) {
    refuse(column, fmt::format("{} is not a number where the decimal mark is a {}{}",
                               in_quotes(cell), mark_ == '.' ? "point" : "comma", evidence_));
  }
  std::string advice = "Correct it";
  if (has_unsupported_grouping(cell)) advice = "Save the numbers with no grouping of their digits";
  if (std::ranges::count(number_columns_, column) > 0)
    advice += R"(, or name the column in the option "categorical" or the option "ignore")";
  refuse(column, fmt::format("{} is not a number. {}", in_quotes(cell), advice));
}

std::string TableFile::class_at(std::size_t column) {
  std::string cell(text_at(column));
  char mark = '.';
  std::optional<double> number = parse_number(cell, '.');
  const std::optional<double> with_comma = parse_number(cell, ',');
  if (with_comma && with_comma != number && (!number || decimal_mark(column) == ',')) {
    number = with_comma;
    mark = ',';
  }
  if (!number || std::abs(*number) >= largest_exact_whole) return cell;
  if (cell.back() > '9') return *number == 0 ? "false" : "true";  // Spreadsheets save TRUE.
  if (options_.as_release_0_1 || !may_be_code(cell, mark)) return class_name(*number);
  std::ranges::replace(cell, mark, '.');
  return cell;
}

}  // namespace troupe::detail
