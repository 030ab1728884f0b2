#pragma once

#include <optional>

#include <troupe/dataset.hpp>

namespace troupe::cli {

/// `(x - mean) * factor` has mean 0 and deviation 1 over the training rows.
struct Scaling {
  Tensor mean;
  Tensor factor;
};

/// For each feature of a vector, and for all of an image together. Nothing, for images of bytes.
std::optional<Scaling> scaling_for(const Dataset& data);
/// For each number of a label that is a quantity.
Scaling label_scaling_for(const Dataset& data);

}  // namespace troupe::cli
