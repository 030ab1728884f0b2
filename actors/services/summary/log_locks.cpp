#include "actors/services/summary/log_locks.hpp"

#include "io/files/file.hpp"

namespace troupe::detail {
namespace {

// It stays after the job. If it were removed, two jobs could each lock a file of this name.
constexpr const char* lock_file = ".troupe.lock";

/// Two names that differ by a link get two keys, and then meet at the file lock.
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
  // It lets go under the mutex, or the next job could meet a lock that is expired but still held.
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
