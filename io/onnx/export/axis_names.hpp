#pragma once

#include <vector>

#include <troupe/signature.hpp>

namespace troupe::detail::onnx {

/// As `Graph::input`, for an input of a model that is being imported. The graph remembers the
/// names of the port's axes for `name_open_axes`, but does not trust them to mean equal lengths.
Value add_model_input(const Graph& scope, std::string_view name, const Port& port);

/// Names the open axes of `inputs` and `outputs`, which are the ports of `signature`. In ONNX, axes
/// with one name have one length. So two axes share a name only if the ops show that they are
/// equally long, or if an imported model gave them that name.
///
/// Otherwise the first axis of a model's only input is "batch", and any other axis is named after
/// the first port that has it, as in "axis_1_of_tokens".
void name_open_axes(const Signature& signature, std::vector<Port>& inputs,
                    std::vector<Port>& outputs);

}  // namespace troupe::detail::onnx
