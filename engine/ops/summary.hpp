#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <troupe/tensor.hpp>

namespace troupe::detail {

struct Summary {
  enum class Kind : std::uint8_t { scalar, histogram, image };

  Kind kind;
  std::string tag;
  Tensor value;
};

/// The summaries in a tensor that was fetched from a summary op or from `Graph::summaries`. Throws
/// for any other tensor.
std::vector<Summary> unpack_summaries(const Tensor& packed);

}  // namespace troupe::detail
