#include "actors/services/summary/log_locks.hpp"

#include "io/files/file.hpp"

namespace troupe::detail {
namespace {

// The lock file is never removed. If it were, one job could hold a lock on the removed file while
// another locked a new file of the same name.
constexpr const char* lock_file = ".troupe.lock";

/// Symbolic links are not resolved, so two paths to one directory can get different keys. The file
/// lock still lets only one of them in.
Path lock_key(const Path& directory) {
  std::error_code error;
  const Path whole = std::filesystem::absolute(directory, error);
  return ((error ? directory : whole) / "").lexically_normal();
}

[[noreturn]] void refuse_second_job(const Path& directory) {
  fail(Errc::already_exists,
       "the log directory {} is in use by another job. Wait for that to end, or use another",
       directory.string());
}

}  // namespace

std::shared_ptr<void> LogLocks::claim(const Path& directory) {
  const std::lock_guard guard(mutex_);
  std::weak_ptr<void>& known = claims_[lock_key(directory)];
  if (!known.expired()) refuse_second_job(directory);
  std::shared_ptr<void> held = std::make_shared<bool>();
  known = held;
  return held;
}

std::shared_ptr<LogLocks::Directory> LogLocks::entry_for(const Path& directory) {
  const std::lock_guard guard(mutex_);
  std::weak_ptr<Directory>& known = directories_[lock_key(directory)];
  std::shared_ptr<Directory> entry = known.lock();
  if (!entry) known = entry = std::make_shared<Directory>();
  return entry;
}

std::shared_ptr<void> LogLocks::lock(FileSystem& files, const Path& directory) {
  // A share releases the file lock under the mutex. Otherwise the next job could find that the weak
  // pointer has expired while the file is still locked, and be refused.
  struct Share {
    std::shared_ptr<Directory> entry;
    std::shared_ptr<void> file_lock;
    ~Share() {
      if (!file_lock) return;
      const std::lock_guard guard(entry->mutex);
      file_lock.reset();
    }
  };
  const auto share = std::make_shared<Share>();
  share->entry = entry_for(directory);
  const std::lock_guard guard(share->entry->mutex);
  share->file_lock = share->entry->file_lock.lock();
  if (share->file_lock) return share;
  make_directories(files, directory);
  share->entry->file_lock = share->file_lock = File::lock(files, directory / lock_file);
  if (!share->file_lock) refuse_second_job(directory);
  return share;
}

}  // namespace troupe::detail
