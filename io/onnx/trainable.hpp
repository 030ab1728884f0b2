#pragma once

#include <set>
#include <string>

#include <troupe/onnx.hpp>

// An ONNX file does not say which of its weights were parameters, and exporters drop or merge
// weights that are zero or equal, as the biases of a new network often are. This works them out
// from how they are used.
namespace troupe::detail::onnx {

struct TrainableModel {
  /// It computes what the original does. Each layer has vectors of its own, such as its bias,
  /// unless it shares its matrix with another. Each Gemm and Conv has a bias.
  OnnxModel model;
  /// The weights that only scale, shift or clip values before the first layer or after the last,
  /// such as the statistics of the inputs, or the range of an output.
  std::set<std::string, std::less<>> constants;
};

TrainableModel trainable_form(const OnnxModel& original);

}  // namespace troupe::detail::onnx
