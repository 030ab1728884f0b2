#pragma once

#include <span>
#include <string>
#include <vector>

#include <troupe/signature.hpp>

#include "engine/batching/length_formula.hpp"

// What a batcher needs to know of a model's graph. Lists are in the order of the signature.
namespace troupe::detail {

/// The axis that holds the rows of a batch, in each input and output of a model.
struct RowAxes {
  std::vector<int> inputs{};
  std::vector<int> outputs{};
};

struct AxisSearch {
  RowAxes axes{};          ///< Empty if none were found.
  std::string obstacle{};  ///< Why the likeliest axes failed, if none were found.
};

/// Looks for an open axis of each input, such that joining requests along those axes gives each
/// request the answer that it would get alone. That holds for requests with no empty open axis,
/// whose inputs all have the same number of rows, and whose other axes agree.
///
/// The axis names in `inputs` only decide which axes are tried first. `padded` has, for each input,
/// an axis that is not to be tried, or -1.
AxisSearch find_row_axes(const Signature& signature, std::span<const Port> inputs,
                         std::span<const int> padded);

/// Gives the shapes of a model's outputs from those of its inputs, without running the model.
class OutputShapes {
 public:
  /// The inputs will agree in their number of rows, and on the axes in `padded`, which has -1 for
  /// an input that is not padded. Throws if an output's shape does not follow from the inputs'
  /// shapes.
  OutputShapes(const Signature& signature, const RowAxes& rows, std::span<const int> padded);

  /// No open axis of an input may be empty. An axis that has no valid length is `any_dim`.
  std::vector<Shape> for_inputs(std::span<const Tensor> inputs) const;

 private:
  std::vector<std::vector<LengthFormula>> lengths_;
};

}  // namespace troupe::detail
