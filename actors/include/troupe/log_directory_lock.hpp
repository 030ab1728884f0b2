#pragma once

#include <filesystem>
#include <memory>

#include <troupe/parent.hpp>

namespace troupe {

/// Keeps the jobs of other processes and runtimes out of a log directory. The lock is released when
/// its last copy is destroyed, or when the process ends, even by a crash. It keeps no file
/// descriptor open, and a forked child does not inherit it.
///
/// A `Training` and an `rl::Agent` lock their `logdir` themselves while they run. Use this class
/// for a training loop of your own, or to protect the files that you read and write in the
/// directory before and after such a run.
class LogDirectoryLock {
 public:
  /// Creates the directory if necessary, and locks it. Throws `Errc::already_exists` if the
  /// directory is in use. The call blocks, so do not make it on one of the runtime's threads. In a
  /// `Cluster`, rank 0 takes the lock on behalf of all ranks.
  LogDirectoryLock(const Parent& parent, const std::filesystem::path& directory);

 private:
  std::shared_ptr<void> held_;
};

}  // namespace troupe
