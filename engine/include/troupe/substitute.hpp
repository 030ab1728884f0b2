#pragma once

#include <vector>

#include <troupe/graph.hpp>

namespace troupe {

/// A value of a graph, and the value to use in its place.
struct Replacement {
  Value old_value{};
  Value new_value{};
};

/// Builds `values` again, with each replacement made wherever they depend on it. This applies a
/// network to another input, or with other variables. A new value must have the type of the old
/// one, but for open axes. A value that depends on no replaced value is returned as it is.
std::vector<Value> substitute(const std::vector<Value>& values,
                              const std::vector<Replacement>& replacements);
Value substitute(const Value& value, const std::vector<Replacement>& replacements);

}  // namespace troupe
