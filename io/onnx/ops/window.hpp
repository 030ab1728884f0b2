#pragma once

#include "io/onnx/parameters.hpp"

// The attributes that convolutions and pools share, which say how a window slides over an image.
namespace troupe::detail::onnx {

inline constexpr std::string_view does_not_fit = "its window does not fit in its input";

/// How a window slides along one axis. Unlike `kernels::Slide`, it may have different padding
/// before and after.
struct PaddedSlide {
  Size input = 1;
  Index size = 1;  ///< It is `any_dim` if neither the filter nor `kernel_shape` gives it.
  Index stride = 1;
  Index dilation = 1;
  Size before = 0;
  Size after = 0;

  Index span() const {
    if (size == any_dim)
      fail(Errc::unsupported, "the window of its filter is open, so it needs a kernel_shape");
    return ((size - 1) * dilation) + 1;
  }

  Size output(bool rounds_up = false) const {
    const Size room = input + before + after - span() + (rounds_up ? stride - 1 : 0);
    const Size count = (require_that(room, is_at_most(0, room), does_not_fit) / stride) + 1;
    return rounds_up ? count - is_at_most(input + before, (count - 1) * stride) : count;
  }

  /// The input positions that tap number `tap` reads, in each of `count` windows.
  SizedSlice under(int axis, Index tap, const Size& count) const {
    return {axis, tap * dilation, ((count - 1) * stride) + ((tap * dilation) + 1), stride};
  }

  void share_padding(const Size& total, bool more_after) {
    before = more_after ? total / 2 : total - (total / 2);
    after = total - before;
  }

  /// How much padding both sides have in every run. Only `auto_pad` makes the padding depend on the
  /// input, and it adds at least `span - stride` in all.
  Index even_padding() const {
    return before.is_number() && after.is_number() ? std::min(before.number(), after.number())
                                                   : std::max<Index>(0, span() - stride) / 2;
  }
};

using Slides = std::vector<PaddedSlide>;

/// The attribute "auto_pad".
std::string_view padding_rule(const Call& call);
/// The attribute `name`, which must be `count` numbers of at least `least`. If the node lacks it,
/// each number is `least`.
Dims per_axis(const Call& call, const char* name, std::size_t count, Index least);
/// How `window` slides over the channels-first `x`.
Slides slides_of(const Call& call, const Value& x, const Dims& window);
Dims kernel_shape_of(const Call& call);

}  // namespace troupe::detail::onnx
