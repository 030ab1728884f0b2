#pragma once

#include "io/onnx/call.hpp"

namespace troupe::detail::onnx {

inline constexpr std::string_view convolution_attributes =
    "auto_pad dilations group kernel_shape pads strides";

/// ONNX's Conv with the attributes of `call`. `bias` may be null.
Value convolved(const Call& call, const Value& x, const Value& filter, const Value& bias);

}  // namespace troupe::detail::onnx
