#pragma once

#include <troupe/tensor.hpp>

#include "io/files/file.hpp"

namespace troupe::detail::onnx {

/// The model at `path` as one vector of u8, for `parse_onnx`. It holds any external data. It lacks
/// the exporter's notes, such as lines of source code, so that two exports of the same network are
/// equal. Throws as `read_onnx` does.
Tensor read_standalone(const Path& path);

}  // namespace troupe::detail::onnx
