#pragma once

#include <optional>

#include <troupe/dataset.hpp>

namespace troupe::cli {

/// `(x - mean) * factor` has mean 0 and deviation 1 over the training rows.
struct Scaling {
  Tensor mean;
  Tensor factor;
};

/// A vector gets a mean and a factor for each feature, and an image gets one pair for all its
/// pixels. An image of bytes gets no scaling here, since the network divides it by 255.
std::optional<Scaling> scaling_for(const Dataset& data);
/// For regression: a mean and a factor for each number of the label.
Scaling label_scaling_for(const Dataset& data);

}  // namespace troupe::cli
