#include <boost/locale/encoding_utf.hpp>
#include <cmath>

#include "io/arrays/array_file.hpp"
#include "io/datasets/readers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

/// Copies the current row's elements at `columns`, or all of them if `columns` is empty.
void copy_numbers(const ArrayReader& array, std::span<const std::size_t> columns,
                  std::span<float> numbers) {
  array.with_row([&](auto row) {
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const std::size_t column = columns.empty() ? i : columns[i];
      numbers[i] = static_cast<float>(row[column]);
      if (std::isfinite(numbers[i])) continue;
      fail(Errc::bad_format, "{}, column {}: {} is not a finite f32", array.where(), column + 1,
           row[column]);
    }
  });
}

/// NumPy pads a string with zeros, and stores either its bytes or its code points.
template <class T>
std::string numpy_string(const ArrayReader& array, std::span<const T> row) {
  while (!row.empty() && row.back() == 0) row = row.first(row.size() - 1);
  if (!std::same_as<T, std::uint32_t>) return {row.begin(), row.end()};
  try {
    namespace conv = boost::locale::conv;
    return conv::utf_to_utf<char>(std::u32string(row.begin(), row.end()), conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    fail(Errc::bad_format, "{}: the label is not Unicode", array.where());
  }
}

/// The class that the current row stands for. The row is a string, a number, or one-hot.
std::string class_of_row(const ArrayReader& labels) {
  return labels.with_row([&]<class T>(std::span<const T> row) {
    if (labels.is_text()) return std::string(trimmed(numpy_string(labels, row)));
    if (row.size() == 1) return class_name(row[0]);
    const auto one = std::ranges::find(row, T{1});
    if (one != row.end() && std::ranges::count(row, T{0}) + 1 == std::ssize(row))
      return class_name(one - row.begin());
    fail(Errc::bad_format,
         "{}: a label of {} numbers must have one 1 among zeros. If they are quantities, set the "
         "option \"labels\" to values",
         labels.where(), row.size());
  });
}

/// Whether the array is read like a table, and not as whole rows of features.
bool is_table(const Shard& shard, const ArrayReader& array, const DatasetOptions& options) {
  if (array.is_text()) bad_file(array.path(), "it holds text, and features must be numbers");
  return !shard.labels.open && (options.labels != Labels::none ||
                                (array.row_shape().rank() == 1 && !options.ignore.empty()));
}

bool is_matrix(const ArrayReader& array) {
  return array.row_shape().rank() == 1 && array.row_shape().size() <= 1'000'000;
}

Columns columns_of(const ArrayReader& matrix) {
  if (!is_matrix(matrix)) {
    bad_file(
        matrix.path(),
        "its {} is no table, and there are no labels for it. Put it in a folder or a .npz with "
        "its labels, named like x and y",
        matrix.header().shape);
  }
  Columns columns(matrix.row_shape().size());
  for (std::size_t i = 0; i < columns.size(); ++i) columns[i].position = i;
  return columns;
}

void collect_matrix(ArrayReader& matrix, const ColumnPlan& plan, RowCollector& collector) {
  plan.require_numbers(matrix.path());
  const ColumnPlan::Positions at = plan.locate(matrix.path(), columns_of(matrix));
  collector.begin_file(matrix.path(), {.features = {f32, {std::ssize(at.features)}}});
  std::vector<float> features(at.features.size());
  const Where where = [&] { return fmt::format("{}, column {}", matrix.where(), at.label + 1); };
  while (matrix.next()) {
    copy_numbers(matrix, at.features, features);
    collector.add_features(std::as_bytes(std::span(features)));
    if (collector.labels() == Labels::classes) {
      matrix.with_row([&](auto row) { collector.add_class(class_name(row[at.label]), where); });
    } else if (std::array<float, 1> value{}; collector.labels() == Labels::values) {
      copy_numbers(matrix, std::array{at.label}, value);
      collector.add_values(value);
    }
  }
}

void check_labels(const ArrayReader& labels, const ArrayReader& features, Labels kind) {
  if (labels.rows() != features.rows()) {
    bad_file(labels.path(), "it has {} labels for the {} rows of {}", labels.rows(),
             features.rows(), features.path().string());
  }
  const Shape shape = labels.row_shape();
  if (kind == Labels::values && labels.is_text())
    bad_file(labels.path(), "it holds text, not values");
  if (kind == Labels::classes && shape.rank() > 0 && shape.size() != shape[-1])
    bad_file(labels.path(), "its {} is not one class for each row", labels.header().shape);
}

}  // namespace

std::optional<ColumnPlan> plan_arrays(std::span<const Shard> shards, RowCollector& collector) {
  const DatasetOptions& options = collector.options();
  DataProfile data{options};
  bool has_label = false;
  for (const Shard& shard : shards) {
    ArrayReader array(shard.rows.open(), collector.spool_options());
    has_label = is_table(shard, array, options);
    // Beside an array of labels, a plan is needed only to leave out a column that counts the rows.
    if (!has_label && (!shard.labels.open || options.as_release_0_1 || array.header().type == u8 ||
                       !is_matrix(array)))
      return std::nullopt;
    data.begin_file(array.path(), columns_of(array));
    while ((has_label || data.may_find_counter()) && array.next()) {
      array.with_row([&](auto row) {
        for (std::size_t i = 0; i < row.size(); ++i)
          data.profiles[i].add_number(static_cast<double>(row[i]));
      });
    }
  }
  ColumnPlan plan(std::move(data), has_label ? ColumnSource::table : ColumnSource::features);
  if (!has_label && plan.notes.empty()) return std::nullopt;
  return plan;
}

void collect_array(const Shard& shard, const ColumnPlan* plan, RowCollector& collector) {
  ArrayReader features(shard.rows.open(), collector.spool_options());
  if (is_table(shard, features, collector.options())) {
    if (plan == nullptr) bad_file(features.path(), "there are no labels for it");
    collect_matrix(features, *plan, collector);
    return;
  }

  std::vector<std::size_t> kept;
  if (plan != nullptr && plan->source == ColumnSource::features)
    kept = plan->locate(features.path(), columns_of(features)).features;
  const bool are_bytes = features.header().type == u8;
  const Shape shape = kept.empty() ? features.row_shape() : Shape{std::ssize(kept)};
  RowLayout layout{.features = {are_bytes ? u8 : f32, shape.rank() == 0 ? Shape{1} : shape}};
  std::optional<ArrayReader> labels;
  if (shard.labels.open) {
    labels.emplace(shard.labels.open(), collector.spool_options());
    check_labels(*labels, features, collector.labels());
    if (collector.labels() == Labels::values) layout.label_shape = labels->row_shape();
  }
  std::vector<float> numbers(are_bytes ? 0 : shape.size());
  std::vector<float> values(layout.label_shape.size());
  collector.begin_file(features.path(), layout);
  const Where where = [&] { return labels->where(); };
  while (features.next()) {
    copy_numbers(features, kept, numbers);
    collector.add_features(
        are_bytes ? features.with_row([](auto row) { return Bytes(std::as_bytes(row)); })
                  : std::as_bytes(std::span(numbers)));
    if (!labels) continue;
    labels->next();
    if (collector.labels() == Labels::classes) {
      collector.add_class(class_of_row(*labels), where);
    } else {
      copy_numbers(*labels, {}, values);
      collector.add_values(values);
    }
  }
}

}  // namespace troupe::detail
