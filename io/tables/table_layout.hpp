#pragma once

#include "io/files/stream.hpp"

namespace troupe::detail {

/// How a table was saved, as its first rows show.
struct TableLayout {
  enum class Kind : std::uint8_t { empty, number, text };

  char separator = ',';
  std::int64_t first_line = 1;     ///< No row of data starts before it.
  std::vector<std::string> names;  ///< One for each column, or none without a header.
  std::vector<Kind> kinds;         ///< What each column mostly holds.
};

/// Whether a cell could be the name of the column of labels.
using NamesLabel = std::function<bool(std::string_view)>;

/// `header_line` is the option "header". Throws if a row could be either the header or data. A row
/// that could be data is never taken for a title, so an error in it is reported and not skipped.
TableLayout find_layout(const Opener& open, std::optional<std::int64_t> header_line,
                        const NamesLabel& names_label);

}  // namespace troupe::detail
