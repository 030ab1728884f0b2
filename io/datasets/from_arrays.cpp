#include <boost/locale/encoding_utf.hpp>
#include <cmath>

#include "engine/tensor/shapes.hpp"
#include "io/arrays/array_file.hpp"
#include "io/datasets/columns.hpp"
#include "io/datasets/formats.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

/// Gives the rows of an array one by one, and reads them in parts.
class ArrayCursor {
 public:
  ArrayCursor(const Opener& open, const SpoolOptions& spool) : reader_(open(), spool) {
    // Each column of a column-major part takes a read of its own, so those parts are larger.
    const Index elements = header().is_column_major ? 1 << 21 : 1 << 16;
    part_rows_ = std::max<Index>(1, elements / reader_.row_size());
  }

  const Path& path() const { return reader_.path(); }
  const ArrayHeader& header() const { return reader_.header(); }
  bool is_text() const { return !header().text_type.empty(); }
  Index rows() const { return reader_.rows(); }
  Shape row_shape() const { return sub_shape(header().shape, 1, header().shape.rank()); }
  std::string where() const { return fmt::format("{}: row {}", path().string(), row_ + 1); }

  void advance() {
    if (++row_ % part_rows_ == 0) part_ = reader_.read(std::min(part_rows_, rows() - row_));
  }

  /// Calls `visit` with a span of the row's elements.
  template <class Visit>
  decltype(auto) with_row(Visit visit) const {
    const Index size = reader_.row_size();
    return visit_dtype(part_.dtype(), [&]<class T>(T) {
      return visit(part_.values<T>().subspan((row_ % part_rows_) * size, size));
    });
  }

  /// The elements at `columns`, or all if there are none.
  void copy_numbers(std::span<const std::size_t> columns, std::span<float> numbers) const {
    with_row([&](auto row) {
      for (std::size_t i = 0; i < numbers.size(); ++i) {
        const std::size_t column = columns.empty() ? i : columns[i];
        numbers[i] = static_cast<float>(row[column]);
        if (std::isfinite(numbers[i])) continue;
        fail(Errc::bad_format, "{}, column {}: {} is not a finite f32", where(), column + 1,
             row[column]);
      }
    });
  }

  std::string class_at(std::size_t column) const {
    return with_row([&]<class T>(std::span<const T> row) {
      if constexpr (std::floating_point<T>)
        return class_name(row[column]);
      else
        return fmt::format("{}", row[column]);
    });
  }

  /// The class that all of a row stands for: a name, a number, or the place of its one 1.
  std::string whole_class() const {
    if (is_text()) return with_row([&](auto row) { return text_of(row); });
    if (reader_.row_size() == 1) return class_at(0);
    return with_row([&]<class T>(std::span<const T> row) {
      const auto one = std::ranges::find(row, T{1});
      if (one != row.end() && std::ranges::count(row, T{0}) + 1 == std::ssize(row))
        return std::to_string(one - row.begin());
      fail(Errc::bad_format, "{}: a label of {} numbers must have one 1 among zeros", where(),
           row.size());
    });
  }

 private:
  template <class T>
  std::string text_of(std::span<const T> row) const {
    while (!row.empty() && row.back() == 0) row = row.first(row.size() - 1);
    if constexpr (std::same_as<T, std::int64_t>) {
      const std::u32string points(row.begin(), row.end());
      try {
        return boost::locale::conv::utf_to_utf<char>(points, boost::locale::conv::stop);
      } catch (const boost::locale::conv::conversion_error&) {
        fail(Errc::bad_format, "{}: the label is not Unicode", where());
      }
    } else {
      return {row.begin(), row.end()};
    }
  }

  ArrayReader reader_;
  Index part_rows_ = 1;
  Index row_ = -1;
  Tensor part_;
};

void collect_matrix(ArrayCursor& matrix, RowCollector& collector) {
  const Labels labels = collector.options().labels;
  const Shape shape = matrix.row_shape();
  if (shape.rank() != 1 || shape.size() > 1'000'000) {
    bad_file(
        matrix.path(),
        "its {} is no table, and there are no labels for it. Put it in a folder or a .npz with "
        "its labels, named like x and y",
        matrix.header().shape);
  }
  const ColumnChoice choice(matrix.path(), std::vector<Column>(shape.size()), collector);
  collector.begin_file(matrix.path(), choice.layout());
  std::vector<float> features(choice.features().size());
  std::array<float, 1> value{};
  const Where label_place = [&] {
    return fmt::format("{}, column {}", matrix.where(), *choice.label() + 1);
  };
  for (Index row = 0; row < matrix.rows(); ++row) {
    matrix.advance();
    matrix.copy_numbers(choice.features(), features);
    collector.add_features(std::as_bytes(std::span(features)));
    if (labels == Labels::classes)
      collector.add_class(matrix.class_at(*choice.label()), label_place);
    if (labels != Labels::values) continue;
    matrix.copy_numbers(std::array{*choice.label()}, value);
    collector.add_values(value);
  }
}

void check_labels(const ArrayCursor& labels, const ArrayCursor& features, Labels kind) {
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

void collect_arrays(const Opener& open_features, const Opener& open_labels,
                    RowCollector& collector) {
  const DatasetOptions& options = collector.options();
  ArrayCursor features(open_features, collector.spool_options());
  if (features.is_text()) bad_file(features.path(), "it holds text, and features must be numbers");
  if (!open_labels && (options.labels != Labels::none ||
                       (features.row_shape().rank() == 1 && !options.ignore.empty()))) {
    collect_matrix(features, collector);
    return;
  }

  const bool are_bytes = features.header().type == FileType::u8;
  const Shape shape = features.row_shape();
  RowLayout layout{.features = {are_bytes ? u8 : f32, shape.rank() == 0 ? Shape{1} : shape}};
  std::optional<ArrayCursor> labels;
  if (open_labels) {
    labels.emplace(open_labels, collector.spool_options());
    check_labels(*labels, features, options.labels);
    layout.label = "labels";
    if (options.labels == Labels::values) layout.label_shape = labels->row_shape();
  }
  std::vector<float> numbers(are_bytes ? 0 : shape.size());
  std::vector<float> values(layout.label_shape.size());
  collector.begin_file(features.path(), std::move(layout));
  const Where label_place = [&] { return labels->where(); };
  for (Index row = 0; row < features.rows(); ++row) {
    features.advance();
    features.copy_numbers({}, numbers);
    collector.add_features(
        are_bytes ? features.with_row([](auto all) { return Bytes(std::as_bytes(all)); })
                  : std::as_bytes(std::span(numbers)));
    if (!labels) continue;
    labels->advance();
    if (options.labels == Labels::classes) {
      collector.add_class(trimmed(labels->whole_class()), label_place);
    } else {
      labels->copy_numbers({}, values);
      collector.add_values(values);
    }
  }
}

}  // namespace troupe::detail
