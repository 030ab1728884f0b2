#pragma once

#include <vector>

#include <troupe/signature.hpp>

namespace troupe::detail::onnx {

/// Names the open axes of `inputs` and `outputs`, which are the ports of `signature`. In ONNX, axes
/// with one name have one length, so two axes share a name only if the ops show that they do.
///
/// The first axis of a model's only input is "batch". Any other is named after the first port that
/// has it, as in "tokens_1" for axis 1 of "tokens".
void name_open_axes(const Signature& signature, std::vector<Port>& inputs,
                    std::vector<Port>& outputs);

}  // namespace troupe::detail::onnx
