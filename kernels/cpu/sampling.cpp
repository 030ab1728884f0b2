#include "kernels/cpu/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/core/bad_operand.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::kernels {
namespace {

using Outside = GridSampling::Outside;
using Coordinates = GridSampling::Coordinates;

/// The pixels along one axis that a point reads, and their weights.
template <class T>
struct Taps {
  struct Tap {
    Index pixel;
    T weight;
  };

  void add(Index pixel, T weight) { taps[count++] = {pixel, weight}; }
  const Tap* begin() const { return taps.data(); }
  const Tap* end() const { return taps.data() + count; }

  std::array<Tap, 4> taps;
  int count = 0;
};

template <class T>
T reflected(T at, T low, T high) {
  const T span = high - low;
  if (span == 0) return low;
  const T phase = std::fmod(std::abs(at - low), 2 * span);
  return low + (phase > span ? (2 * span) - phase : phase);
}

/// Keys's cubic convolution kernel, with a = -0.75.
template <class T>
T cubic_weight(T distance) {
  constexpr T a = -0.75;
  if (distance <= 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  return a * (((((distance - 5) * distance) + 8) * distance) - 4);
}

/// `Count` is `sampling.taps()`.
template <int Count, class T>
Taps<T> taps_at(const GridSampling& sampling, T coordinate, Index length) {
  const auto last = static_cast<T>(length - 1);
  T at = coordinate;
  if (sampling.coordinates == Coordinates::centres) at = (coordinate + 1) / 2 * last;
  if (sampling.coordinates == Coordinates::edges) at = (((coordinate + 1) * (last + 1)) - 1) / 2;
  if constexpr (Count == 1) at = std::nearbyint(at);
  const T margin = sampling.coordinates == Coordinates::edges ? 0.5 : 0;
  if (at < -margin || at > last + margin) {
    // Up to a pixel outside, cubic taps still reach more than the border.
    constexpr T reach = Count == 4 ? 1 : 0;
    if (sampling.outside == Outside::border) at = std::clamp<T>(at, -reach, last + reach);
    if (sampling.outside == Outside::reflection) at = reflected(at, -margin, last + margin);
  }
  Taps<T> taps;
  const bool is_near = at > -3 && at < last + 3;  // False for NaN.
  if (!is_near || length == 0) return taps;
  // A conversion rounds toward zero, and is much faster than `floor` before SSE4.
  auto below = static_cast<Index>(at);
  below -= at < static_cast<T>(below) ? 1 : 0;
  for (int i = 0; i < Count; ++i) {
    Index pixel = below + i - (Count == 4 ? 1 : 0);
    const T distance = std::abs(at - static_cast<T>(pixel));
    if (pixel < 0 || pixel >= length) {
      if (sampling.outside == Outside::zeros) continue;
      if (sampling.outside == Outside::reflection)
        pixel = static_cast<Index>(reflected(static_cast<T>(pixel), -margin, last + margin));
      pixel = std::clamp<Index>(pixel, 0, length - 1);
    }
    taps.add(pixel, Count == 1 ? 1 : (Count == 2 ? 1 - distance : cubic_weight(distance)));
  }
  return taps;
}

template <class T>
void add_weighted(const T* __restrict pixel, T weight, std::span<T> out) {
  for (std::size_t c = 0; c < out.size(); ++c) out[c] += weight * pixel[c];
}

template <class T>
void keep_larger(const T* __restrict pixel, T weight, std::span<T> out) {
  for (std::size_t c = 0; c < out.size(); ++c) out[c] = std::max(out[c], weight * pixel[c]);
}

template <int Count, class T>
void sample_points(const GridSampling& sampling, const ImageShape& shape, const T* image,
                   const T* grid, T* y, Range points) {
  std::fill(y + (points.begin * shape.channels), y + (points.end * shape.channels), 0);
  for (Index point = points.begin; point < points.end; ++point) {
    const auto along = [&](int axis) {
      const int from_last = GridSampling::most_axes - 1 - axis;
      if (from_last < shape.axes)
        return taps_at<Count>(sampling, grid[(point * shape.axes) + from_last],
                              shape.lengths[axis]);
      Taps<T> only;
      only.add(0, 1);
      return only;
    };
    const std::array taps{along(0), along(1), along(2)};
    const std::span out(y + (point * shape.channels), shape.channels);
    for (const auto& plane : taps[0]) {
      for (const auto& row : taps[1]) {
        const Index first = ((plane.pixel * shape.lengths[1]) + row.pixel) * shape.lengths[2];
        for (const auto& column : taps[2]) {
          add_weighted(image + ((first + column.pixel) * shape.channels),
                       plane.weight * row.weight * column.weight, out);
        }
      }
    }
  }
}

/// One axis of one bin of a region.
template <class T>
struct BinAxis {
  /// Of the region from `first` to `last`, it is number `bin` among `bins`.
  BinAxis(const RegionPooling& pooling, T first, T last, Index bin, Index bins, Index image_length)
      : length(image_length) {
    const auto scale = static_cast<T>(pooling.scale);
    const T shift = pooling.is_half_pixel ? 0.5 : 0;
    const T begin = (first * scale) - shift;
    const T extent = (last * scale) - shift - begin;
    size = (pooling.is_half_pixel ? extent : std::max<T>(extent, 1)) / static_cast<T>(bins);
    start = begin + (static_cast<T>(bin) * size);
    count =
        pooling.samples > 0 ? pooling.samples : std::max<Index>(0, convert<Index>(std::ceil(size)));
    visited = {0, count};
    // A huge region has any number of samples. They are over half a pixel apart, so few of them
    // are near the image.
    const Index most_near = 2 * (length + 4);
    if (pooling.samples > 0 || count <= most_near) return;
    visited.begin = std::clamp<Index>(convert<Index>((-2 - start) / size * static_cast<T>(count)),
                                      0, count - most_near);
    visited.end = visited.begin + most_near;
  }

  /// None if the sample is more than a pixel outside the image.
  Taps<T> taps(Index sample) const {
    const T at = start + ((static_cast<T>(sample) + T{0.5}) * size / static_cast<T>(count));
    Taps<T> found;
    const bool is_near = at >= -1 && at <= static_cast<T>(length);  // False for NaN.
    if (!is_near || length == 0) return found;
    const T inside = std::clamp<T>(at, 0, static_cast<T>(length - 1));
    const Index below = std::min(static_cast<Index>(inside), length - 1);
    const T fraction = inside - static_cast<T>(below);
    found.add(below, 1 - fraction);
    found.add(std::min(below + 1, length - 1), fraction);
    return found;
  }

  Index length;
  T start = 0;
  T size = 0;
  Index count = 0;  ///< Of samples.
  Range visited;
};

template <class T>
void pool_samples(const BinAxis<T>& down, const BinAxis<T>& across, bool averages, const T* image,
                  std::span<T> out) {
  const auto all = static_cast<T>(down.count) * static_cast<T>(across.count);
  // A sample outside the image is 0.
  bool has_zero =
      all == 0 || down.visited.size() < down.count || across.visited.size() < across.count;
  std::ranges::fill(out, averages ? 0 : -std::numeric_limits<T>::infinity());
  for (Index i = down.visited.begin; i < down.visited.end; ++i) {
    const Taps<T> rows = down.taps(i);
    for (Index j = across.visited.begin; j < across.visited.end; ++j) {
      const Taps<T> columns = across.taps(j);
      has_zero = has_zero || rows.count == 0 || columns.count == 0;
      for (const auto& row : rows) {
        for (const auto& column : columns) {
          const T* pixel = image + (((row.pixel * across.length) + column.pixel) * std::ssize(out));
          const T weight = row.weight * column.weight;
          averages ? add_weighted(pixel, weight / all, out) : keep_larger(pixel, weight, out);
        }
      }
    }
  }
  if (averages || !has_zero) return;
  for (T& largest : out) largest = std::max<T>(largest, 0);
}

/// The whole pixels of bin number `bin` among `bins`, in a region from `first` to `last`.
template <class T>
Range pixels_of_bin(T first, T last, Index bin, Index bins, Index length) {
  const T begin = std::round(first);
  const T size = std::max<T>(std::round(last) - begin + 1, 1) / static_cast<T>(bins);
  const auto inside = [&](T at) {
    return std::clamp<Index>(convert<Index>(begin + at), 0, length);
  };
  return {inside(std::floor(static_cast<T>(bin) * size)),
          inside(std::ceil(static_cast<T>(bin + 1) * size))};
}

template <class T>
void pool_bins(const RegionPooling& pooling, const SampledImages& images, const T* regions,
               const Index* owners, T* y, Range bins) {
  const ImageShape& shape = images.shape;
  const Index height = shape.lengths[1];
  const Index width = shape.lengths[2];
  for (Index bin = bins.begin; bin < bins.end; ++bin) {
    const Index region = bin / (pooling.height * pooling.width);
    const Index row = bin / pooling.width % pooling.height;
    const Index column = bin % pooling.width;
    if (owners[region] < 0 || owners[region] >= shape.count)
      refuse_index(owners[region], shape.count);
    const T* image = static_cast<const T*>(images.data) + (owners[region] * shape.image_size());
    const T* box = regions + (4 * region);
    const std::span out(y + (bin * shape.channels), shape.channels);
    if (pooling.method != RegionPooling::Method::largest_pixel) {
      pool_samples(BinAxis(pooling, box[1], box[3], row, pooling.height, height),
                   BinAxis(pooling, box[0], box[2], column, pooling.width, width),
                   pooling.method == RegionPooling::Method::average, image, out);
      continue;
    }
    const auto scale = static_cast<T>(pooling.scale);
    const Range down = pixels_of_bin(box[1] * scale, box[3] * scale, row, pooling.height, height);
    const Range across =
        pixels_of_bin(box[0] * scale, box[2] * scale, column, pooling.width, width);
    const bool is_empty = down.size() <= 0 || across.size() <= 0;
    std::ranges::fill(out, is_empty ? 0 : -std::numeric_limits<T>::infinity());
    for (Index i = down.begin; i < down.end; ++i) {
      for (Index j = across.begin; j < across.end; ++j)
        keep_larger(image + (((i * width) + j) * shape.channels), T{1}, out);
    }
  }
}

}  // namespace

void sample_grid(const GridSampling& sampling, const SampledImages& images, const void* grid,
                 Index points_per_image, void* y, Range points) {
  const auto sample = [&]<class T>(T* out) {
    const std::array by_interpolation{sample_points<1, T>, sample_points<2, T>,
                                      sample_points<4, T>};
    for (Index first = points.begin; first < points.end;) {
      const Index image = first / points_per_image;
      const Range own{first, std::min(points.end, (image + 1) * points_per_image)};
      by_interpolation.at(static_cast<std::size_t>(sampling.interpolation))(
          sampling, images.shape,
          static_cast<const T*>(images.data) + (image * images.shape.image_size()),
          static_cast<const T*>(grid), out, own);
      first = own.end;
    }
  };
  images.dtype == f32 ? sample(static_cast<float*>(y)) : sample(static_cast<double*>(y));
}

void pool_regions(const RegionPooling& pooling, const SampledImages& images, const void* regions,
                  const Index* owners, void* y, Range bins) {
  const auto pool = [&]<class T>(T* out) {
    pool_bins(pooling, images, static_cast<const T*>(regions), owners, out, bins);
  };
  images.dtype == f32 ? pool(static_cast<float*>(y)) : pool(static_cast<double*>(y));
}

}  // namespace troupe::kernels
