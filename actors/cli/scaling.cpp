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

}  // namespace

std::optional<Scaling> scaling_for(const Dataset& data) {
  const Shape& row = data.features.shape;
  if (data.features.dtype == u8 && row.rank() > 1) return std::nullopt;
  const Shape shape = row.rank() > 1 ? Shape() : row;
  std::vector<Moments> moments(shape.size());
  const std::int64_t rows_at_once = 1 + ((1 << 18) / row.size());
  for (std::int64_t first = 0; first < data.train.size(); first += rows_at_once) {
    const Tensor rows =
        data.train.read(first, std::min(first + rows_at_once, data.train.size()))[0];
    visit_dtype(rows.dtype(), [&]<class T>(T) {
      auto next = moments.begin();
      for (const T value : rows.values<T>()) {
        next->add(static_cast<double>(value));
        if (++next == moments.end()) next = moments.begin();
      }
    });
  }
  const auto each = [&](float (Moments::*figure)() const) {
    return Tensor::generate<float>(
        shape, [&](auto out) { std::ranges::transform(moments, out.begin(), figure); });
  };
  return Scaling{each(&Moments::mean), each(&Moments::factor)};
}

}  // namespace troupe::cli
