#pragma once

#include "engine/ops/builtin.hpp"

// What convolution and pooling share.
namespace troupe::detail {

inline void require_images(std::string_view name, const Arg& x) {
  if (x.rank() != 4 || !is_floating(x.dtype())) {
    reject(name, x,
           make_error(x.rank() != 4 ? Errc::shape_mismatch : Errc::type_mismatch,
                      "it needs floating point with 4 dimensions, not {}", x.type()));
  }
}

inline Arg to_channels_last(const Arg& x, Layout layout) {
  return layout == Layout::channels_last ? x : Arg(transpose(x, {0, 2, 3, 1}), x.where());
}

inline Value from_channels_last(const Value& y, Layout layout) {
  return layout == Layout::channels_last ? y : transpose(y, {0, 3, 1, 2});
}

/// How many whole windows of that span fit along an axis.
inline Dim windows_along(const Dim& input, const Dim& span, Index stride, Index padding) {
  return quotient(input + (2 * padding) - span, stride) + 1;
}

/// Returns `slide` with `output` computed from its other fields. The output is `any_dim` if the
/// input is.
inline kernels::Slide with_output(kernels::Slide slide, bool ceil_mode = false) {
  constexpr Index limit = Index{1} << 30;
  if (std::min({slide.size, slide.stride, slide.dilation}) < 1 || slide.padding < 0 ||
      std::max({slide.size, slide.stride, slide.dilation, slide.padding}) > limit) {
    fail(Errc::invalid_argument,
         "window {}, stride {} and dilation {} must be from 1 to 2^30, and padding {} from 0",
         slide.size, slide.stride, slide.dilation, slide.padding);
  }
  slide.output = any_dim;
  if (slide.input == any_dim) return slide;
  const Index span = ((slide.size - 1) * slide.dilation) + 1;
  const Index room = slide.input + (2 * slide.padding) - span;
  if (room < 0 || slide.input == 0) {
    fail(Errc::shape_mismatch, "a window that spans {} does not fit in {} pixels with padding {}",
         span, slide.input, slide.padding);
  }
  slide.output = (room / slide.stride) + 1;
  // A window that hangs over the edge must still start inside the image.
  if (ceil_mode && room % slide.stride != 0 &&
      slide.output * slide.stride < slide.input + slide.padding) {
    ++slide.output;
  }
  return slide;
}

}  // namespace troupe::detail
