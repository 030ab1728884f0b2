#include <cmath>

#include "io/datasets/columns.hpp"
#include "io/datasets/formats.hpp"
#include "io/tables/cell_reader.hpp"
#include "io/tables/numbers.hpp"
#include "io/tables/table_layout.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

using CellKind = TableLayout::Kind;

std::vector<Column> columns_of(const TableLayout& layout) {
  std::vector<Column> columns;
  for (std::size_t i = 0; i < layout.kinds.size(); ++i) {
    const std::string name = layout.names.empty() ? "" : layout.names[i];
    // pandas writes its index with no name, and calls it so when it has read that back.
    const bool is_index =
        i == 0 && !layout.names.empty() && (name.empty() || name_key(name) == "unnamed:0");
    columns.push_back({name, layout.kinds[i] == CellKind::text,
                       is_index || (name.empty() && layout.kinds[i] == CellKind::empty)});
  }
  return columns;
}

const char* mark_name(char mark) { return mark == '.' ? "point" : "comma"; }

class TableReader {
 public:
  TableReader(const Opener& open, RowCollector& collector)
      : open_(open),
        collector_(collector),
        options_(collector.options()),
        layout_(find_layout(open, {options_.header,
                                   [this](std::string_view name) {
                                     return !is_number(name) && names_label(options_, name);
                                   }})),
        reader_(open(), layout_.separator),
        choice_(reader_.path(), columns_of(layout_), collector),
        mark_(options_.decimal) {
    for (std::size_t i = 0; i < layout_.kinds.size(); ++i) {
      const bool is_named = !layout_.names.empty() && !layout_.names[i].empty();
      is_blank_.push_back(!is_named && layout_.kinds[i] == CellKind::empty);
      if (!is_blank_.back()) width_ = i + 1;
    }
  }

  void read() {
    collector_.begin_file(reader_.path(), choice_.layout());
    std::vector<float> features(choice_.features().size());
    const Where label_place = [this] { return place_of(*choice_.label()); };
    while (!(row_ = next_data(reader_)).empty()) {
      check_width();
      for (std::size_t i = 0; i < features.size(); ++i)
        features[i] = number_at(choice_.features()[i]);
      collector_.add_features(std::as_bytes(std::span(features)));
      if (options_.labels == Labels::classes)
        collector_.add_class(class_at(*choice_.label()), label_place);
      if (options_.labels == Labels::values)
        collector_.add_values(std::array{number_at(*choice_.label())});
    }
  }

 private:
  /// Files that were joined have their header again.
  std::span<const Cell> next_data(CellReader& reader) const {
    std::span<const Cell> row = reader.next();
    while (!row.empty() &&
           (row[0].line < layout_.first_line ||
            (std::ranges::equal(row, layout_.names, {}, &Cell::text) && has_word(row)))) {
      row = reader.next();
    }
    return row;
  }

  static bool has_word(std::span<const Cell> row) {
    return !std::ranges::all_of(row, is_number, &Cell::text);
  }

  std::string place_of(std::size_t column) const {
    const bool is_named = column < layout_.names.size() && !layout_.names[column].empty();
    return fmt::format("{}: line {}, column {}{}", reader_.path().string(),
                       row_[std::min(column, row_.size() - 1)].line, column + 1,
                       is_named ? " (" + in_quotes(layout_.names[column]) + ')' : "");
  }

  [[noreturn]] void refuse(std::size_t column, std::string_view reason) const {
    const bool may_be_header = !options_.header && row_[0].line == layout_.first_line &&
                               (layout_.names.empty() || row_.size() != layout_.names.size() ||
                                std::ranges::none_of(row_, is_number, &Cell::text));
    fail(Errc::bad_format, "{}: {}{}", place_of(column), reason,
         may_be_header ? ". If the header is not where it was taken to be, set the option "
                         "\"header\" to its line, or to 0 for none"
                       : "");
  }

  void check_width() const {
    if (row_.size() < width_)
      refuse(row_.size(),
             fmt::format("the cell is missing: the row has {} of {}", row_.size(), width_));
    for (std::size_t i = 0; i < row_.size(); ++i) {
      if (row_[i].text.empty() || (i < width_ && !is_blank_[i])) continue;
      refuse(i, fmt::format(
                    "{} is outside the table's columns{}", in_quotes(row_[i].text),
                    layout_.separator == ',' ? ". A cell with a comma in it needs quotes" : ""));
    }
  }

  /// From the first feature that can be read in only one way. It reads ahead, and only once.
  char decimal_mark(std::size_t column) {
    if (mark_) return *mark_;
    CellReader ahead(open_(), layout_.separator);
    for (std::span<const Cell> row; !(row = next_data(ahead)).empty();) {
      for (const std::size_t i : choice_.features()) {
        if (i < row.size() && take_evidence(row[i], i)) return *mark_;
      }
      if (column < row.size() && take_evidence(row[column], column)) return *mark_;
    }
    const std::string_view cell = row_[column].text;
    // Where commas part the cells, the point is the rule.
    if (layout_.separator == ',' && cell.find(',') == std::string_view::npos) return *(mark_ = '.');
    const auto as = [&](char mark) { return class_name(parse_number(cell, mark).value_or(0)); };
    fail(Errc::bad_format,
         "{}: {} could be {} or {}, and no other cell shows which. Set the option \"decimal\" to "
         "\".\" or \",\"",
         place_of(column), in_quotes(cell), as('.'), as(','));
  }

  bool take_evidence(const Cell& cell, std::size_t column) {
    if (cell.text.find_first_of(".,") == std::string_view::npos) return false;
    const bool takes_point = parse_number(cell.text, '.').has_value();
    if (takes_point == parse_number(cell.text, ',').has_value()) return false;
    mark_ = takes_point ? '.' : ',';
    evidence_ = fmt::format(", as {} in line {}, column {} shows", in_quotes(cell.text), cell.line,
                            column + 1);
    return true;
  }

  float number_at(std::size_t column) {
    const std::string_view cell = row_[column].text;
    const bool needs_mark =
        !mark_ && cell.find_first_of(".,") != std::string_view::npos && is_number(cell);
    const std::optional<double> number =
        parse_number(cell, needs_mark ? decimal_mark(column) : mark_.value_or('.'));
    if (number && std::isfinite(static_cast<float>(*number))) return static_cast<float>(*number);

    if (number) refuse(column, in_quotes(cell) + " is too large for f32");
    if (cell.empty()) refuse(column, "the cell is empty");
    if (marks_missing(cell)) refuse(column, in_quotes(cell) + " stands for a missing value");
    if (is_number(cell)) {
      refuse(column, fmt::format("{} is not a number where the decimal mark is a {}{}",
                                 in_quotes(cell), mark_name(*mark_), evidence_));
    }
    if (layout_.kinds[column] != CellKind::text || column == choice_.label())
      refuse(column, in_quotes(cell) + " is not a number");
    refuse(
        column,
        fmt::format("{} is not a number. Name a column of text in the option \"ignore\", or in the "
                    "option \"label\"{}",
                    in_quotes(cell),
                    choice_.label() ? ", which is now " + in_quotes(choice_.layout().label) : ""));
  }

  std::string class_at(std::size_t column) {
    const std::string_view cell = row_[column].text;
    std::optional<double> number = parse_number(cell, '.');
    const std::optional<double> with_comma = parse_number(cell, ',');
    if (with_comma && with_comma != number && (!number || decimal_mark(column) == ','))
      number = with_comma;
    if (number && cell.back() > '9')
      return *number == 0 ? "false" : "true";  // Spreadsheets say TRUE.
    constexpr double largest_exact = 0x1p53;
    return number && std::abs(*number) < largest_exact ? class_name(*number) : std::string(cell);
  }

  const Opener& open_;
  RowCollector& collector_;
  const DatasetOptions& options_;
  TableLayout layout_;
  CellReader reader_;
  ColumnChoice choice_;
  std::optional<char> mark_;
  std::string evidence_;
  std::vector<bool> is_blank_;  // A column that has neither a name nor cells.
  std::size_t width_ = 0;       // Up to the last that is not.
  std::span<const Cell> row_;
};

}  // namespace

void collect_table(const Opener& open, RowCollector& collector) {
  TableReader(open, collector).read();
}

}  // namespace troupe::detail
