#pragma once

#include <memory>
#include <mutex>

#include "actors/core/actor/weak_map.hpp"
#include "io/files/file_system.hpp"

namespace troupe::detail {

/// Keeps a log directory to one job at a time. A runtime's jobs keep each other out with claims,
/// and share the file lock that keeps other runtimes and processes out. So the file lock can last
/// from before a job until after it. Each lasts as long as the pointer that it returns, or throws
/// `Errc::already_exists`. It is for any thread.
class LogLocks {
 public:
  std::shared_ptr<void> claim(const Path& directory);
  /// It blocks, and makes the directory.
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
