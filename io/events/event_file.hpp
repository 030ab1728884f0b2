#pragma once

#include <string_view>

#include "io/events/event.hpp"
#include "io/files/file.hpp"

namespace troupe::detail {

/// The live event file of one run. It holds no descriptor between calls, so any number can exist.
class EventFile {
 public:
  explicit EventFile(Path directory) : directory_(std::move(directory)) {}

  /// Creates the directory and the file when first called. A failed write may leave half a
  /// record, after which readers see nothing more, so the next call starts a new file.
  /// After a failure, `records` is the end that may not have been written.
  void append(Bytes& records, WallTime now);

 private:
  File create(WallTime now);

  Path directory_;
  Path path_;
};

}  // namespace troupe::detail
