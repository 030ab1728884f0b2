#pragma once

#include <troupe/signature.hpp>

namespace troupe::detail::onnx {

/// Throws what `write_onnx` would, if `signature` cannot be written.
void require_writable(const Signature& signature);

}  // namespace troupe::detail::onnx
