#pragma once

#include <optional>
#include <string_view>

namespace troupe::detail {

/// Below this, a double holds every whole number.
inline constexpr double largest_exact_whole = 0x1p53;

/// The number in a trimmed cell whose decimal mark is `mark`, which is '.' or ','. The other mark
/// may group thousands. "true" is 1 and "false" is 0, in any letter case. A number that is too
/// large is infinite, but the words "nan" and "inf" are not numbers.
std::optional<double> parse_number(std::string_view cell, char mark);

inline bool is_number(std::string_view cell) {
  return parse_number(cell, '.') || parse_number(cell, ',');
}

/// Whether the cell is like 1 234, 1'234 or 1,23,456, which must be refused and not taken for text.
bool has_unsupported_grouping(std::string_view cell);

inline bool looks_like_number(std::string_view cell) {
  return is_number(cell) || has_unsupported_grouping(cell);
}

/// Whether a number is spelt like a code, in which every digit matters: 007, 1.10 or 2E4.
bool may_be_code(std::string_view number, char mark);
/// Whether the cell is a number with a currency sign or a percent sign.
bool is_amount(std::string_view cell);
/// Whether the cell is empty, or has a word that programs write for a missing value.
bool marks_missing(std::string_view cell);

}  // namespace troupe::detail
