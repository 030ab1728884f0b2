#pragma once

#include <filesystem>
#include <memory>

#include <troupe/parent.hpp>

namespace troupe {

/// Keeps the jobs of other processes and runtimes out of a log directory, until its last copy goes
/// or the process ends, however it ends. It holds no descriptor, and a forked child does not have
/// it.
///
/// A `Training` and an `rl::Agent` lock their `logdir` while they run. Make one of these for a loop
/// of your own, or to cover what you read and write there before and after such a run.
class LogDirectoryLock {
 public:
  /// Makes the directory. It blocks, so call it from a plain thread. Throws `Errc::already_exists`
  /// if the directory is in use. In a `Cluster`, rank 0 locks for all.
  LogDirectoryLock(const Parent& parent, const std::filesystem::path& directory);

 private:
  std::shared_ptr<void> held_;
};

}  // namespace troupe
