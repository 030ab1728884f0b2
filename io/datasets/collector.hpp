#pragma once

#include "io/datasets/classes.hpp"
#include "io/datasets/row_view.hpp"
#include "io/files/file.hpp"

namespace troupe::detail {

/// The types of a row.
struct RowLayout {
  TensorType features;
  Shape label_shape;  ///< Used only with `Labels::values`.
};

/// `Labels::infer` reads labels as classes. This is thrown to start again once they prove not to
/// be.
struct LabelsAreValues : std::exception {};

/// Makes a data set from the rows of its files: the training set's, and then the test set's.
class RowCollector {
 public:
  explicit RowCollector(const DatasetOptions& options) : options_(options) {}

  const DatasetOptions& options() const { return options_; }
  SpoolOptions spool_options() const {
    return {options_.memory_bytes, options_.temporary_directory};
  }
  /// What a reader must add after the features of each row.
  Labels labels() const {
    return options_.labels == Labels::infer ? Labels::classes : options_.labels;
  }
  Classes& classes() { return classes_; }

  /// Throws unless the rows of this file are like those of the first.
  void begin_file(const Path& path, RowLayout layout);
  /// Starts a row. If there are labels, `add_class` or `add_values` must follow.
  void add_features(Bytes features);
  void add_class(std::string_view name, const Where& where);
  void add_values(std::span<const float> values) { append(std::as_bytes(values)); }
  void count_skipped(std::int64_t records) { skipped_ += records; }

  std::int64_t rows() const { return rows_; }
  /// Gives `data` its rows, classes and checksum. `data.label_column` must be set already.
  void finish(std::int64_t training_rows, Dataset& data);

 private:
  void append(Bytes bytes);

  const DatasetOptions& options_;
  std::shared_ptr<RowStore> store_ = std::make_shared<RowStore>(spool_options());
  std::optional<RowLayout> layout_;
  Path first_path_;
  Classes classes_;
  std::int64_t rows_ = 0;
  std::int64_t skipped_ = 0;
};

}  // namespace troupe::detail
