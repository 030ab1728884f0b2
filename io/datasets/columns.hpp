#pragma once

#include <map>

#include "io/datasets/collector.hpp"

namespace troupe::detail {

/// A column of a table or of a matrix, or a feature of an example.
struct Column {
  std::string name;  ///< Empty if it has none.
  bool is_text = false;
  bool is_unused = false;  ///< It is empty, or it numbers the rows.
};

/// Whether `name` is the option "label" or, without that, is a usual name for labels.
bool names_label(const DatasetOptions& options, std::string_view name);

/// Which columns are the features and the label: as the options say or, where both have names, as
/// they were in the first file.
class ColumnChoice {
 public:
  /// Without `has_last`, the columns are in no order, and so the last is no default for the label.
  ColumnChoice(Path path, std::vector<Column> columns, const RowCollector& collector,
               bool has_last = true);

  const std::vector<std::size_t>& features() const { return features_; }
  std::optional<std::size_t> label() const { return label_; }
  /// With a vector of f32 for the features.
  RowLayout layout() const;

 private:
  std::string name_of(std::size_t column) const;
  std::optional<std::size_t> find(std::string_view name) const;
  std::size_t require(std::string_view name, Errc code) const;
  std::size_t default_label(const DatasetOptions& options, bool has_last) const;
  std::string listed() const;

  Path path_;
  std::vector<Column> columns_;
  std::multimap<std::string, std::size_t> by_key_;
  std::vector<std::size_t> features_;
  std::optional<std::size_t> label_;
};

}  // namespace troupe::detail
