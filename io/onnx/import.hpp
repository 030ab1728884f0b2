#pragma once

#include "io/onnx/code.hpp"

namespace troupe::detail::onnx {

/// Traces the start of the model for the shapes that it declares, to find the faults that its nodes
/// alone do not show. A fault that other lengths of an open axis might cure is left for the run.
void trial_trace(const Model& model);

}  // namespace troupe::detail::onnx
