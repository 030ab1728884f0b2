#pragma once

#include <string>

#include <troupe/shape.hpp>

namespace troupe::detail {

/// Formats the row-major `position` of an element as its index, such as `[1, 0, 2]`.
inline std::string index_text(const Shape& shape, std::int64_t position) {
  std::string text;
  for (int axis = shape.rank() - 1; axis >= 0; position /= shape[axis--])
    text.insert(0, (axis > 0 ? ", " : "") + std::to_string(position % shape[axis]));
  return '[' + text + ']';
}

}  // namespace troupe::detail
