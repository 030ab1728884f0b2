#pragma once

#include "io/onnx/patterns/term.hpp"

// Each function looks behind `result` for one large op that an exporter has spelled out. It returns
// the same value as that op, or null. `result` is floating point, and its axes are in order.
namespace troupe::detail::onnx {

/// GELU, by erf or by tanh, and SiLU. The model's constants are of type `dtype`.
Value as_activation(const Term& result, DType dtype);
/// Layer norm and RMS norm, and then the scale and the bias of either.
Value as_norm(const Term& result);
Value as_rotary_embedding(const Term& result);
Value as_scaled_dot_product(const Term& result);

}  // namespace troupe::detail::onnx
