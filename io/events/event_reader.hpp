#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/files/file.hpp"

namespace troupe::detail {

/// One value of a summary, of the kinds that troupe writes.
struct LoggedValue {
  enum class Kind : std::uint8_t { scalar, histogram, text, image };

  Kind kind = Kind::scalar;
  std::string tag;
  std::int64_t step = 0;
  /// A scalar, or a histogram's min, max, count, sum and sum of squares.
  std::vector<double> numbers;
  std::string bytes;  ///< The text, or the PNG.
};

struct LoggedRun {
  std::vector<LoggedValue> values;
  /// For each file that ends in a torn or damaged record, its path and that record's offset.
  std::vector<std::string> damage;
};

/// Reads the event files of one directory in order. As in TensorBoard, a file ends at its first bad
/// record, and each start mark but the first drops the values from its step on.
LoggedRun read_logged_run(FileSystem& files, const Path& directory);

}  // namespace troupe::detail
