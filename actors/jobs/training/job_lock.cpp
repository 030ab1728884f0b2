#include "actors/jobs/training/job_lock.hpp"

#include "actors/core/supervision/worker.hpp"
#include "actors/services/summary/log_locks.hpp"

namespace troupe::detail {

Task<> JobLock::acquire(Worker coordinator, std::filesystem::path logdir) {
  const std::shared_ptr<Host> host = WorkerActor::of(coordinator).host();
  std::shared_ptr<void> claim = host->component<LogLocks>().claim(logdir);
  const auto lock_file = [host, logdir] {
    return host->component<LogLocks>().lock(host->scheduler->files(), logdir);
  };
  std::shared_ptr<void> file_lock = co_await coordinator.async_run_blocking(lock_file);
  const std::lock_guard guard(mutex_);
  claim_ = std::move(claim);
  file_lock_ = std::move(file_lock);
}

void JobLock::release() {
  const std::lock_guard guard(mutex_);
  claim_.reset();
  file_lock_.reset();
}

std::shared_ptr<void> JobLock::share_file_lock() const {
  const std::lock_guard guard(mutex_);
  return file_lock_;
}

}  // namespace troupe::detail
