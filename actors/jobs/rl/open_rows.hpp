#pragma once

#include <troupe/substitute.hpp>

#include "engine/graph/node.hpp"

// Makes a network that was exported for one size of batch take any number of rows.
namespace troupe::detail {

/// The numbers in each row, or `any_dim` unless the value has any number of rows of a known size.
std::int64_t width_of(const Value& value);

/// Whether the node only gives its first operand's elements another shape.
bool is_view(const Node& node);

/// As `substitute`, where each old value has `rows` rows and its new one has any number. A reshape
/// to that many rows then takes any number too, so for that many the results are unchanged. Check
/// that they keep the rows apart: it is then right for any number.
std::vector<Value> with_open_rows(const std::vector<Value>& values,
                                  const std::vector<Replacement>& inputs, std::int64_t rows);

}  // namespace troupe::detail
