#include "scaling.hpp"

#include <cmath>
#include <limits>

namespace troupe::cli {
namespace {

/// Sums are taken about the first value, so that a large mean does not swamp a small spread.
struct Moments {
  double first = 0;
  double count = 0;
  double sum = 0;
  double squares = 0;

  void add(double value) {
    if (count++ == 0) first = value;
    sum += value - first;
    squares += (value - first) * (value - first);
  }

  float mean() const { return static_cast<float>(first + (sum / count)); }

  /// A feature that never changes is only centred.
  float factor() const {
    const double deviation = std::sqrt(std::max(0.0, (squares - (sum * sum / count)) / count));
    return deviation < std::numeric_limits<float>::min() ? 1 : static_cast<float>(1 / deviation);
  }
};

/// The positions of the tensors in a data set's record.
enum RowPart : std::uint8_t { features_part, labels_part };

/// The moments of one part over the training rows. `shape` is the part's own for a result for each
/// element, or a scalar's for one result over all elements.
std::vector<Moments> moments_of(const Dataset& data, RowPart part, const Shape& shape) {
  std::vector<Moments> moments(shape.size());
  const std::int64_t rows_at_once =
      1 + ((1 << 18) / std::max(data.features.shape.size(), shape.size()));
  for (std::int64_t first = 0; first < data.train.size(); first += rows_at_once) {
    const Tensor rows =
        data.train.read(first, std::min(first + rows_at_once, data.train.size()))[part];
    visit_dtype(rows.dtype(), [&]<class T>(T) {
      auto next = moments.begin();
      for (const T value : rows.values<T>()) {
        next->add(static_cast<double>(value));
        if (++next == moments.end()) next = moments.begin();
      }
    });
  }
  return moments;
}

Scaling scaling_of(const std::vector<Moments>& moments, const Shape& shape) {
  const auto each = [&](float (Moments::*figure)() const) {
    return Tensor::generate<float>(
        shape, [&](auto out) { std::ranges::transform(moments, out.begin(), figure); });
  };
  return {each(&Moments::mean), each(&Moments::factor)};
}

}  // namespace

std::optional<Scaling> scaling_for(const Dataset& data) {
  const Shape& row = data.features.shape;
  if (data.features.dtype == u8 && row.rank() > 1) return std::nullopt;
  if (row.rank() > 1) return scaling_of(moments_of(data, features_part, {}), {});
  std::vector<Moments> moments = moments_of(data, features_part, row);
  // Categories stay 0 or 1, since scaling would make a rare one huge.
  auto next = moments.begin();
  for (const ColumnEncoding& column : data.columns) {
    if (column.is_text) std::fill_n(next, column.size, Moments{.count = 1});
    next += column.size;
  }
  return scaling_of(moments, row);
}

Scaling label_scaling_for(const Dataset& data) {
  const Shape batch = data.train.read(0, 1)[labels_part].shape();
  const Shape shape(std::vector(batch.dims().begin() + 1, batch.dims().end()));
  return scaling_of(moments_of(data, labels_part, shape), shape);
}

}  // namespace troupe::cli
