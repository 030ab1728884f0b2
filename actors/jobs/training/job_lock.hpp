#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include <troupe/worker.hpp>

namespace troupe::detail {

/// Keeps other jobs out of a log directory while one job runs there. It may be used from any
/// thread, because a coordinator that misses its stop deadline keeps running after its run has
/// ended and released the lock.
class JobLock {
 public:
  /// Fails with `Errc::already_exists` if another job is using `logdir`.
  Task<> acquire(Worker coordinator, std::filesystem::path logdir);
  void release();
  /// Keeps other processes out for as long as the result lives, even after `release`.
  std::shared_ptr<void> share_file_lock() const;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<void> claim_;      // Keeps out the other jobs of this runtime.
  std::shared_ptr<void> file_lock_;  // Keeps out other runtimes and processes.
};

}  // namespace troupe::detail
