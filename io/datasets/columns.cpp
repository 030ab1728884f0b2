#include "io/datasets/columns.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "io/tables/text.hpp"

namespace troupe::detail {

bool names_label(const DatasetOptions& options, std::string_view name) {
  constexpr std::array usual{"label", "labels", "class", "target"};
  const std::string key = name_key(name);
  if (!options.label.empty()) return key == name_key(options.label);
  return std::ranges::find(usual, key) != usual.end();
}

ColumnChoice::ColumnChoice(Path path, std::vector<Column> columns, const RowCollector& collector,
                           bool has_last)
    : path_(std::move(path)), columns_(std::move(columns)) {
  const DatasetOptions& options = collector.options();
  const std::optional<RowLayout>& first = collector.layout();
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (!columns_[i].name.empty()) by_key_.emplace(name_key(columns_[i].name), i);
  }
  const bool follows_first = first && !first->feature_names.empty() && !by_key_.empty();
  for (const std::string& name : options.ignore) {
    const std::optional<std::size_t> column =
        follows_first ? find(name) : require(name, Errc::invalid_argument);
    if (column) columns_[*column].is_unused = true;
  }
  if (options.labels != Labels::none) {
    label_ = follows_first           ? require(first->label, Errc::bad_format)
             : options.label.empty() ? default_label(options, has_last)
                                     : require(options.label, Errc::invalid_argument);
  }
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (!columns_[i].is_unused && i != label_) features_.push_back(i);
  }
  if (!follows_first || layout().feature_names == first->feature_names) return;
  features_.clear();
  for (const std::string& name : first->feature_names)
    features_.push_back(require(name, Errc::bad_format));
}

std::string ColumnChoice::name_of(std::size_t column) const {
  const std::string name = tidy_name(columns_[column].name);
  return name.empty() ? std::to_string(column + 1) : name;
}

std::string ColumnChoice::listed() const {
  constexpr std::size_t most = 20;
  if (by_key_.empty()) return fmt::format("It has no header, and columns 1 to {}", columns_.size());
  std::string list = "It has ";
  for (std::size_t i = 0; i < std::min(columns_.size(), most); ++i)
    list += (i == 0 ? "" : ", ") + in_quotes(columns_[i].name);
  return columns_.size() > most ? fmt::format("{} and {} more", list, columns_.size() - most)
                                : list;
}

std::optional<std::size_t> ColumnChoice::find(std::string_view name) const {
  const auto [begin, end] = by_key_.equal_range(name_key(name));
  if (begin != end && std::next(begin) != end) {
    bad_file(path_, "columns {} and {} are both called {}. Rename one", begin->second + 1,
             std::next(begin)->second + 1, in_quotes(name));
  }
  if (begin != end) return begin->second;
  std::size_t number = 0;
  if (std::from_chars(name.begin(), name.end(), number).ptr != name.end()) return std::nullopt;
  return number >= 1 && number <= columns_.size() ? std::optional(number - 1) : std::nullopt;
}

std::size_t ColumnChoice::require(std::string_view name, Errc code) const {
  if (const std::optional<std::size_t> column = find(name)) return *column;
  fail(code, "{}: it has no column {}. {}", path_.string(), in_quotes(name), listed());
}

std::size_t ColumnChoice::default_label(const DatasetOptions& options, bool has_last) const {
  std::vector<std::size_t> named;
  std::vector<std::size_t> texts;
  std::optional<std::size_t> last;
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].is_unused) continue;
    if (names_label(options, columns_[i].name)) named.push_back(i);
    if (columns_[i].is_text) texts.push_back(i);
    if (has_last || name_key(columns_[i].name) == "y") last = i;
  }
  if (named.size() == 1) return named[0];
  if (named.empty() && texts.size() == 1 && options.labels == Labels::classes) return texts[0];
  if (named.empty() && last) return *last;
  fail(Errc::invalid_argument,
       "{}: it is not evident which column has the labels. Name it with the "
       "option \"label\". {}",
       path_.string(), listed());
}

RowLayout ColumnChoice::layout() const {
  RowLayout layout{.features = {f32, {std::ssize(features_)}}};
  if (label_) layout.label = name_of(*label_);
  if (by_key_.empty()) return layout;
  for (const std::size_t column : features_) layout.feature_names.push_back(name_of(column));
  return layout;
}

}  // namespace troupe::detail
