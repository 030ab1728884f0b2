#include "io/datasets/collector.hpp"

#include "io/arrays/array_file.hpp"
#include "io/files/checks.hpp"

namespace troupe::detail {

void RowCollector::begin_file(const Path& path, RowLayout layout) {
  if (layout.features.shape.size() == 0) bad_file(path, "it has no features beside its labels");
  if (layout.features.shape.size() > largest_row)
    bad_file(path, "a row is over the limit of 16,777,216 numbers");
  if (options_.shape) {
    if (options_.shape->size() != layout.features.shape.size()) {
      fail(Errc::invalid_argument, "{}: a row has {} features, which do not fill the shape {}",
           path.string(), layout.features.shape.size(), *options_.shape);
    }
    layout.features.shape = *options_.shape;
  }
  if (!layout_) {
    layout_ = layout;
    first_path_ = path;
  } else if (layout.features != layout_->features) {
    bad_file(path, "its rows are {}, but those of {} are {}", layout.features, first_path_.string(),
             layout_->features);
  } else if (layout.label_shape != layout_->label_shape) {
    bad_file(path, "its labels are {}, but those of {} are {}", layout.label_shape,
             first_path_.string(), layout_->label_shape);
  }
}

void RowCollector::append(Bytes bytes) {
  store_->bytes.append(bytes);
  store_->checksum = crc32c(bytes, store_->checksum);
}

void RowCollector::add_features(Bytes features) {
  append(features);
  ++rows_;
}

void RowCollector::add_class(std::string_view name, const Where& where) {
  const std::int64_t number = classes_.add(name, where);
  if (options_.labels == Labels::infer && classes_.are_values()) throw LabelsAreValues();
  append(std::as_bytes(std::span(&number, 1)));
}

void RowCollector::finish(std::int64_t training_rows, Dataset& data) {
  if (options_.labels == Labels::infer && classes_.inferred(data.label_column) == Labels::values)
    throw LabelsAreValues();
  if (!options_.as_release_0_1) classes_.require_distinct_numbers();
  Classes::Sorted classes = classes_.sorted();
  store_->features = layout_->features;
  if (labels() == Labels::classes) store_->label = {i64, {}};
  if (labels() == Labels::values) store_->label = {f32, layout_->label_shape};
  for (const std::int64_t index : classes.indices)
    store_->checksum = crc32c(bytes_of(classes.names[index] + '\n'), store_->checksum);
  store_->class_indices = std::move(classes.indices);
  data.train = RowView::range(store_, 0, training_rows);
  data.test = RowView::range(store_, training_rows, rows_);
  data.is_held_out = options_.hold_out > 0 && data.test.size() == 0;
  if (data.is_held_out)
    std::tie(data.train, data.test) = data.train.split(options_.hold_out, options_.seed);
  data.features = layout_->features;
  data.class_names = std::move(classes.names);
  data.skipped = skipped_;
  data.checksum = store_->checksum;
  data.labels = labels();
}

}  // namespace troupe::detail
