#include "io/onnx/ops/window.hpp"

namespace troupe::detail::onnx {

std::string_view padding_rule(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Dims per_axis(const Call& call, const char* name, std::size_t count, Index least) {
  Dims numbers = call.integers(name);
  if (numbers.empty()) numbers.assign(count, least);
  if (numbers.size() != count || std::ranges::min(numbers) < least ||
      std::ranges::max(numbers) > 1 << 20)
    fail(Errc::shape_mismatch, "its {} must be {} numbers from {} to 2^20", name, count, least);
  return numbers;
}

Slides slides_of(const Call& call, const Value& x, const Dims& window) {
  const std::size_t axes = window.size();
  require(axes > 0 && x.rank() == std::ssize(window) + 2 && std::ranges::count(window, 0) == 0 &&
              std::ranges::max(window) <= 1 << 20,
          "its window does not match its input");
  const Dims strides = per_axis(call, "strides", axes, 1);
  const Dims dilations = per_axis(call, "dilations", axes, 1);
  const Dims pads = per_axis(call, "pads", 2 * axes, 0);
  const std::string_view rule = padding_rule(call);
  Slides slides;
  for (std::size_t i = 0; i < axes; ++i) {
    PaddedSlide& slide =
        slides.emplace_back(PaddedSlide{size_along(x, 2 + static_cast<int>(i)), window[i],
                                        strides[i], dilations[i], pads[i], pads[axes + i]});
    if (rule == "NOTSET") continue;
    const Size needed = rule == "VALID"
                            ? 0
                            : ((divide_up(slide.input, slide.stride) - 1) * slide.stride) +
                                  slide.span() - slide.input;
    slide.share_padding(greater_of(0, needed), rule == "SAME_UPPER");
  }
  return slides;
}

Dims kernel_shape_of(const Call& call) {
  return dims_of(checked_shape(call.integers("kernel_shape")));
}

}  // namespace troupe::detail::onnx
