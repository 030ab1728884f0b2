#include <boost/locale/encoding_utf.hpp>
#include <cmath>

#include "engine/tensor/shapes.hpp"
#include "io/arrays/array_file.hpp"
#include "io/datasets/readers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

constexpr Index widest_matrix = 1'000'000;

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
      fail(Errc::bad_format,
           "{}: a label of {} numbers must have one 1 among zeros. If they are quantities, set the "
           "option \"labels\" to values",
           where(), row.size());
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

/// Whether the array is read as a table is, and not as whole rows of features.
bool is_table(const Shard& shard, const ArrayCursor& array, const DatasetOptions& options) {
  return !shard.labels.open && (options.labels != Labels::none ||
                                (array.row_shape().rank() == 1 && !options.ignore.empty()));
}

void require_numbers(const ArrayCursor& features) {
  if (features.is_text()) bad_file(features.path(), "it holds text, and features must be numbers");
}

Columns columns_of(const ArrayCursor& matrix) {
  const Shape shape = matrix.row_shape();
  if (shape.rank() != 1 || shape.size() > widest_matrix) {
    bad_file(
        matrix.path(),
        "its {} is no table, and there are no labels for it. Put it in a folder or a .npz with "
        "its labels, named like x and y",
        matrix.header().shape);
  }
  Columns columns(shape.size());
  for (std::size_t i = 0; i < columns.size(); ++i) columns[i].position = i;
  return columns;
}

void collect_matrix(ArrayCursor& matrix, const ColumnPlan& plan, RowCollector& collector) {
  const Labels labels = collector.labels();
  plan.require_numbers(matrix.path());
  const ColumnPlan::Places places = plan.locate(matrix.path(), columns_of(matrix));
  collector.begin_file(matrix.path(), {.features = {f32, {std::ssize(places.features)}}});
  std::vector<float> features(places.features.size());
  std::array<float, 1> value{};
  const Where label_place = [&] {
    return fmt::format("{}, column {}", matrix.where(), places.label + 1);
  };
  for (Index row = 0; row < matrix.rows(); ++row) {
    matrix.advance();
    matrix.copy_numbers(places.features, features);
    collector.add_features(std::as_bytes(std::span(features)));
    if (labels == Labels::classes) collector.add_class(matrix.class_at(places.label), label_place);
    if (labels != Labels::values) continue;
    matrix.copy_numbers(std::array{places.label}, value);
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

std::optional<ColumnPlan> plan_arrays(std::span<const Shard> shards, RowCollector& collector) {
  const DatasetOptions& options = collector.options();
  Survey survey(options);
  bool has_label = false;
  for (const Shard& shard : shards) {
    ArrayCursor array(shard.rows.open, collector.spool_options());
    require_numbers(array);
    has_label = is_table(shard, array, options);
    // Beside an array of labels, all there is to find is a column that counts the rows.
    if (!has_label &&
        (!shard.labels.open || options.as_release_0_1 || array.header().type == FileType::u8 ||
         array.row_shape().rank() != 1 || array.row_shape().size() > widest_matrix)) {
      return std::nullopt;
    }
    survey.begin_file(array.path(), columns_of(array));
    for (Index row = 0; row < array.rows() && (has_label || survey.may_find_counter()); ++row) {
      array.advance();
      array.with_row([&](auto numbers) {
        for (std::size_t i = 0; i < numbers.size(); ++i)
          survey.profile(i).add_number(static_cast<double>(numbers[i]));
      });
    }
  }
  ColumnPlan plan(std::move(survey), has_label ? ColumnSource::table : ColumnSource::features);
  if (!has_label && plan.notes().empty()) return std::nullopt;
  return plan;
}

void collect_arrays(const Shard& shard, const ColumnPlan* plan, RowCollector& collector) {
  ArrayCursor features(shard.rows.open, collector.spool_options());
  require_numbers(features);
  if (is_table(shard, features, collector.options())) {
    if (plan == nullptr) bad_file(features.path(), "there are no labels for it");
    collect_matrix(features, *plan, collector);
    return;
  }

  std::vector<std::size_t> kept;
  if (plan != nullptr && plan->source() == ColumnSource::features)
    kept = plan->locate(features.path(), columns_of(features)).features;
  const bool are_bytes = features.header().type == FileType::u8;
  const Shape shape = kept.empty() ? features.row_shape() : Shape{std::ssize(kept)};
  RowLayout layout{.features = {are_bytes ? u8 : f32, shape.rank() == 0 ? Shape{1} : shape}};
  std::optional<ArrayCursor> labels;
  if (shard.labels.open) {
    labels.emplace(shard.labels.open, collector.spool_options());
    check_labels(*labels, features, collector.labels());
    if (collector.labels() == Labels::values) layout.label_shape = labels->row_shape();
  }
  std::vector<float> numbers(are_bytes ? 0 : shape.size());
  std::vector<float> values(layout.label_shape.size());
  collector.begin_file(features.path(), layout);
  const Where label_place = [&] { return labels->where(); };
  for (Index row = 0; row < features.rows(); ++row) {
    features.advance();
    features.copy_numbers(kept, numbers);
    collector.add_features(
        are_bytes ? features.with_row([](auto all) { return Bytes(std::as_bytes(all)); })
                  : std::as_bytes(std::span(numbers)));
    if (!labels) continue;
    labels->advance();
    if (collector.labels() == Labels::classes) {
      collector.add_class(trimmed(labels->whole_class()), label_place);
    } else {
      labels->copy_numbers({}, values);
      collector.add_values(values);
    }
  }
}

}  // namespace troupe::detail
