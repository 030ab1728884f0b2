#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <troupe/graph.hpp>

/// @file
/// Convolution and pooling, for floating point. `max_pool2d` takes integers too. They have first
/// derivatives only.
namespace troupe {

/// The order of an image's axes.
enum class Layout : std::uint8_t {
  /// Images are `[batch, height, width, channels]`, and filters
  /// `[height, width, channels / groups, filters]`. The kernels work in this layout.
  channels_last,
  /// Images are `[batch, channels, height, width]`, and filters
  /// `[filters, channels / groups, height, width]`. Each op transposes on the way in and out.
  channels_first,
};

/// Height, then width.
using Size2d = std::array<std::int64_t, 2>;

struct ConvOptions {
  Size2d stride{1, 1};
  Size2d padding{0, 0};  ///< Zeros, on both sides.
  Size2d dilation{1, 1};
  std::int64_t groups = 1;  ///< Splits channels and filters into that many separate parts.
  Layout layout = Layout::channels_last;
};

/// A cross-correlation, as in other engines: the filter is not flipped. The pixels of one padded
/// image, times the greater of the channels and the filters, may be at most 2^40.
Value conv2d(const Arg& x, const Arg& filter, const ConvOptions& options = {});
/// `bias` has one element for each filter.
Value conv2d(const Arg& x, const Arg& filter, const Arg& bias, const ConvOptions& options = {});

struct PoolOptions {
  Size2d window{2, 2};
  std::optional<Size2d> stride{};  ///< By default, the size of the window.
  Size2d padding{0, 0};            ///< At most half the window.
  bool ceil_mode = false;          ///< Keeps a last window that hangs over the edge.
  bool count_padding = false;      ///< An average counts padding as zeros.
  Layout layout = Layout::channels_last;
};

Value max_pool2d(const Arg& x, const PoolOptions& options = {});
Value avg_pool2d(const Arg& x, const PoolOptions& options = {});
/// The mean of each channel of each image. The result keeps a height and a width of 1.
Value global_avg_pool2d(const Arg& x, Layout layout = Layout::channels_last);

}  // namespace troupe
