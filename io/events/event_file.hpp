#pragma once

#include <vector>

#include "io/events/event.hpp"
#include "io/events/event_directories.hpp"

namespace troupe::detail {

/// The live event file of one run. It holds no descriptor between calls, so any number can exist.
class EventFile {
 public:
  EventFile(FileSystem& files, EventDirectories& directories, Path directory,
            std::string suffix = {})
      : files_(files),
        directories_(directories),
        directory_(std::move(directory)),
        suffix_(std::move(suffix)) {}

  /// Creates the directory and the file when first called. A failed write may leave half a
  /// record, after which readers see nothing more, so the next call starts a new file.
  /// After a failure, `records` is the part that may not have been written.
  void append(Bytes& records, WallTime now);
  /// Makes all that was appended outlast a power cut.
  void sync();

 private:
  File create(WallTime now);

  FileSystem& files_;
  EventDirectories& directories_;
  Path directory_;
  std::string suffix_;
  Path path_;
  std::vector<Path> unsynced_;  // If the live file is among them, it is last.
  bool has_unsynced_name_ = false;
};

}  // namespace troupe::detail
