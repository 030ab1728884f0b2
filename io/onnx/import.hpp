#pragma once

#include "io/onnx/code.hpp"

namespace troupe::detail::onnx {

/// Traces as much of the model as it cheaply can, with the shapes that the model declares. This
/// throws at load time for faults that no single node shows, such as shapes that do not fit. A
/// fault that another length of an open axis might cure is left for the run.
void trial_trace(const Model& model);

}  // namespace troupe::detail::onnx
