#include "io/files/file_system.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "kernels/core/made_once.hpp"

namespace troupe::detail {
namespace {

template <class T>
T or_errno(T result) {
  return result < 0 ? -errno : result;
}

class RealFiles final : public FileSystem {
 public:
  int open(const Path& path, int flags) override {
    constexpr mode_t permissions = 0666;  // Less the umask.
    return or_errno(::open(path.c_str(), flags | O_CLOEXEC, permissions));
  }
  int close(int descriptor) override { return or_errno(::close(descriptor)); }

  std::int64_t size(int descriptor) override {
    struct stat status{};
    if (::fstat(descriptor, &status) != 0) return -errno;
    return S_ISREG(status.st_mode) ? status.st_size : -EINVAL;
  }

  std::int64_t read(int descriptor, std::span<std::byte> buffer) override {
    return or_errno(::read(descriptor, buffer.data(), buffer.size()));
  }
  std::int64_t write(int descriptor, Bytes bytes) override {
    return or_errno(::write(descriptor, bytes.data(), bytes.size()));
  }
  int sync(int descriptor) override { return or_errno(::fsync(descriptor)); }
  int rename(const Path& from, const Path& to) override {
    return or_errno(::rename(from.c_str(), to.c_str()));
  }
  int unlink(const Path& path) override { return or_errno(::unlink(path.c_str())); }

  int make_directories(const Path& path) override {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    return -error.value();
  }

  // libstdc++'s `directory_iterator` allocates where it may not throw, so a full heap would abort.
  int list(const Path& directory, std::vector<std::string>& names) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(directory.c_str()), &::closedir);
    if (!stream) return -errno;
    for (;;) {
      errno = 0;
      const dirent* const entry = ::readdir(stream.get());  // NOLINT(concurrency-mt-unsafe)
      if (entry == nullptr) return -errno;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
  }

  std::int64_t change_stamp(const Path& directory) override {
    struct stat status{};
    if (::stat(directory.c_str(), &status) != 0) return -errno;
    return (status.st_ctim.tv_sec * 1'000'000'000) + status.st_ctim.tv_nsec;
  }

  // The lock lasts as long as anything refers to the open file. A mapping does so at the cost of no
  // descriptor, and can be kept from a forked child, which could otherwise outlive us with the
  // lock.
  int lock(int descriptor, std::shared_ptr<void>& held) override {
    if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0) return -errno;
    void* const page = ::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, descriptor, 0);
    if (page == MAP_FAILED) return -errno;
    held = {page, [owner = ::getpid()](void* mapped) {
              if (::getpid() == owner) ::munmap(mapped, 1);
            }};
    return or_errno(::madvise(page, 1, MADV_DONTFORK));
  }
};

}  // namespace

FileSystem& real_files() {
  // It is never destroyed, since a static runtime writes at exit.
  return kernels::made_once([] { return RealFiles(); });
}

}  // namespace troupe::detail
