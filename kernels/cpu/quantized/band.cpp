#include "kernels/cpu/quantized/band.hpp"

#include <algorithm>

namespace troupe::kernels::quantized {
namespace {

// A tile reads whole steps and whole panels, so it may read this far past the last pixel.
constexpr Index slack_bytes = 2 * panel_columns;

/// Copies the band as `T`. `convert` takes a byte of the input.
template <class T, class Convert>
void copy_padded(const IntegerProduct& product, T* to, T padding, Convert convert) {
  const Slide& height = product.shape.height;
  const Slide& width = product.shape.width;
  const Index channels = product.shape.channels;
  const Index row = width.reach(width.output) * channels;
  const Index before = std::min(row, width.padding * channels);
  const Index inside = std::min(row - before, width.input * channels);
  const Index first = (product.rows.begin * height.stride) - height.padding;
  const Index end = first + height.reach(product.rows.size());
  const Index top = std::clamp<Index>(0, first, end);
  const Index bottom = std::clamp(height.input, top, end);
  // Rows with no padding are one run, which matters where they are short.
  const Index together = inside == row && row == width.input * channels ? bottom - top : 1;
  to = std::fill_n(to, (top - first) * row, padding);
  for (Index y = top; y < bottom; y += together) {
    const auto* from =
        static_cast<const std::uint8_t*>(product.input) + (y * width.input * channels);
    to =
        std::transform(from, from + (together * inside), std::fill_n(to, before, padding), convert);
    to = std::fill_n(to, row - before - inside, padding);
  }
  std::fill_n(to, ((end - bottom) * row) + (slack_bytes / Index{sizeof(T)}), padding);
}

/// The taps of the window that are inside the image for at least one of `outputs`.
Range taps_inside(const Slide& slide, Range outputs) {
  const auto first_at = [&](Index position, Index output) {
    const Index distance = position + slide.padding - (output * slide.stride);
    return std::clamp<Index>(ceil_div(distance, slide.dilation), 0, slide.size);
  };
  return {first_at(0, outputs.end - 1), first_at(slide.input, outputs.begin)};
}

/// `outputs` without the first and the last of the image, where those read padding.
Range without_borders(const Slide& slide, Range outputs) {
  if (outputs.size() < 3) return outputs;
  return {outputs.begin + (outputs.begin == 0 && slide.padding > 0 ? 1 : 0),
          outputs.end - (slide.reach(outputs.end) > slide.padding + slide.input ? 1 : 0)};
}

}  // namespace

Band::Band(const IntegerProduct& product, Method method, void* scratch)
    : data(static_cast<const std::byte*>(scratch)),
      element_bytes(method == Method::bytes ? 1 : 2),
      pixel_bytes(product.shape.channels * element_bytes),
      row_bytes(product.shape.width.reach(product.shape.width.output) * pixel_bytes) {
  const IntegerShape& shape = product.shape;
  // Flipping the top bit of a byte adds or subtracts 128, and so changes between i8 and u8.
  if (method != Method::bytes) {
    const int flip = product.is_signed ? 128 : 0;
    copy_padded(product, static_cast<std::int16_t*>(scratch), std::int16_t{0},
                [flip, centre = product.zero + flip](std::uint8_t x) {
                  return static_cast<std::int16_t>((x ^ flip) - centre);
                });
    return;
  }
  const int flip = product.is_signed != std::is_signed_v<Activation> ? 128 : 0;
  zero = product.zero + (product.is_signed ? flip : -flip);
  if (flip == 0 && shape.height.stays_inside() && shape.width.stays_inside() &&
      shape.layout().run % IntegerPanels::per_line == 0) {
    row_bytes = shape.width.input * pixel_bytes;
    data = static_cast<const std::byte*>(product.input) +
           (product.rows.begin * shape.height.stride * row_bytes);
    return;
  }
  copy_padded(product, static_cast<std::uint8_t*>(scratch), static_cast<std::uint8_t>(zero),
              [flip](std::uint8_t x) { return static_cast<std::uint8_t>(x ^ flip); });
}

Index Band::scratch_bytes(const IntegerShape& shape, Index rows) {
  const Index elements =
      shape.height.reach(rows) * shape.width.reach(shape.width.output) * shape.channels;
  const Index element_bytes = has_exact_bytes && !shape.is_depthwise() ? 1 : 2;
  return round_up((elements * element_bytes) + slack_bytes, weight_line_bytes);
}

std::array<Region, 5> regions_of(const IntegerShape& shape, Range rows, bool skips_padding) {
  // A border with fewer pixels would make a tile that is too short to keep the CPU busy.
  constexpr Index shortest_border = 5;
  const Range columns{0, shape.width.output};
  if (!skips_padding) return {{{rows, columns, {0, shape.height.size}, {0, shape.width.size}}}};
  const Range ys = columns.size() >= shortest_border ? without_borders(shape.height, rows) : rows;
  const Range xs = rows.size() >= shortest_border ? without_borders(shape.width, columns) : columns;
  // Each border takes one corner, so that opposite borders are equally long.
  std::array<Region, 5> regions{{{ys, xs},
                                 {{rows.begin, ys.begin}, {0, xs.end}},
                                 {{rows.begin, ys.end}, {xs.end, columns.end}},
                                 {{ys.end, rows.end}, {xs.begin, columns.end}},
                                 {{ys.begin, rows.end}, {0, xs.begin}}}};
  for (Region& region : regions) {
    if (region.pixels() == 0) continue;
    region.tap_ys = taps_inside(shape.height, region.ys);
    region.tap_xs = taps_inside(shape.width, region.xs);
  }
  return regions;
}

}  // namespace troupe::kernels::quantized
