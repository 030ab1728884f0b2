#pragma once

#include <memory>
#include <mutex>

#include "actors/core/actor/weak_map.hpp"
#include "io/files/file_system.hpp"

namespace troupe::detail {

/// Lets only one job at a time use a log directory. It may be used from any thread.
///
/// There are two levels. A claim excludes the other jobs of this runtime. A file lock excludes
/// other runtimes and processes, and is shared within this runtime. That lets a user hold a
/// `LogDirectoryLock` from before a job until after it, without locking that job out.
///
/// Both functions throw `Errc::already_exists` if the directory is in use. The claim or lock lasts
/// as long as the returned pointer.
class LogLocks {
 public:
  std::shared_ptr<void> claim(const Path& directory);
  /// Creates the directory if necessary, and takes the file lock. It blocks on the disk.
  std::shared_ptr<void> lock(FileSystem& files, const Path& directory);

 private:
  struct Directory {
    std::mutex mutex;  // Held while the file is locked or unlocked, which waits for the disk.
    std::weak_ptr<void> file_lock;
  };

  std::shared_ptr<Directory> entry_for(const Path& directory);

  std::mutex mutex_;
  WeakMap<Path, void> claims_;
  WeakMap<Path, Directory> directories_;
};

}  // namespace troupe::detail
