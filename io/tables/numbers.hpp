#pragma once

#include <optional>
#include <string_view>

namespace troupe::detail {

/// The number in a trimmed cell whose decimal mark is `mark`, which is '.' or ','. Thousands may be
/// grouped by the other, by spaces or by apostrophes. "true" is 1 and "false" is 0, in any case.
/// One that is too large is infinite, and "nan" and "inf" are no numbers.
std::optional<double> parse_number(std::string_view cell, char mark);

inline bool is_number(std::string_view cell) {
  return parse_number(cell, '.') || parse_number(cell, ',');
}

/// Whether it is empty, or is what a program writes for no value.
bool marks_missing(std::string_view cell);

}  // namespace troupe::detail
