#include <troupe/log_directory_lock.hpp>

#include "actors/net/proxy.hpp"
#include "actors/services/summary/log_locks.hpp"

namespace troupe {

using namespace detail;

LogDirectoryLock::LogDirectoryLock(const Parent& parent, const std::filesystem::path& directory) {
  if (directory.empty()) fail(Errc::invalid_argument, "a lock needs a directory");
  if (Location::of(parent, 0, "log directory", directory.native()).is_remote()) return;
  Host& host = *host_of(parent);
  held_ = host.component<LogLocks>().lock(host.scheduler->files(), directory);
}

}  // namespace troupe
