#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/index.hpp"

// Ways to read channels-last images at places that a run computes.
namespace troupe::kernels {

struct GridSampling {
  static constexpr int most_axes = 3;

  enum class Interpolation : std::uint8_t { nearest, linear, cubic };
  /// What lies outside an image.
  enum class Outside : std::uint8_t { zeros, border, reflection };
  enum class Coordinates : std::uint8_t {
    edges,    ///< -1 and 1 are the outer edges of the first and the last pixel.
    centres,  ///< -1 and 1 are their centres.
    pixels,   ///< 0 is the centre of the first pixel, 1 that of the next, and so on.
  };

  Interpolation interpolation = Interpolation::linear;
  Outside outside = Outside::zeros;
  Coordinates coordinates = Coordinates::edges;

  /// How many pixels a point reads along each axis.
  constexpr int taps() const { return 1 << static_cast<int>(interpolation); }
};

/// How a region of interest is divided into bins, and how each bin is reduced to one pixel.
struct RegionPooling {
  enum class Method : std::uint8_t {
    average,  ///< Of bilinear samples.
    /// The largest of the four weighted pixels of any bilinear sample, as ONNX's RoiAlign has it.
    largest_term,
    largest_pixel,  ///< The region and its bins are rounded to whole pixels, as in Fast R-CNN.
  };

  Method method = Method::average;
  Index height = 1;  ///< In bins.
  Index width = 1;
  double scale = 1;  ///< From the coordinates of a region to pixels.
  /// Samples along each axis of a bin. With 0, it is the bin's size in pixels, rounded up.
  Index samples = 0;
  /// Whether coordinates count from the edge of the first pixel, and not from its centre.
  bool is_half_pixel = true;
};

/// The shape of channels-last images. Axes that they lack come first, and have length 1.
struct ImageShape {
  Index count = 0;
  int axes = 2;
  std::array<Index, GridSampling::most_axes> lengths{1, 1, 1};
  Index channels = 0;

  constexpr Index image_size() const { return lengths[0] * lengths[1] * lengths[2] * channels; }
};

}  // namespace troupe::kernels
