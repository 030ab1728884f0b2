#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace troupe::detail {

using Path = std::filesystem::path;
using Bytes = std::span<const std::byte>;

/// The system calls that troupe makes on files, so that a test can put another disk behind them.
/// Each does as its POSIX namesake does, but fails by returning `-errno`.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual int open(const Path& path, int flags) = 0;
  virtual int close(int descriptor) = 0;
  /// Fails with EINVAL for anything but a regular file.
  virtual std::int64_t size(int descriptor) = 0;
  virtual std::int64_t read(int descriptor, std::span<std::byte> buffer) = 0;
  virtual std::int64_t write(int descriptor, Bytes bytes) = 0;
  virtual int sync(int descriptor) = 0;
  virtual int rename(const Path& from, const Path& to) = 0;
  virtual int unlink(const Path& path) = 0;
  /// Also makes the parent directories. A directory that exists already is no failure.
  virtual int make_directories(const Path& path) = 0;
  virtual int list(const Path& directory, std::vector<std::string>& names) = 0;
  /// A number that changes when a name comes or goes in `directory`.
  virtual std::int64_t change_stamp(const Path& directory) = 0;
  /// Locks an open file until the last copy of `held` is destroyed or the process ends, even once
  /// `descriptor` is closed. Fails with EWOULDBLOCK if it is locked already.
  virtual int lock(int descriptor, std::shared_ptr<void>& held) = 0;
};

/// The operating system's file system. The object has no state.
FileSystem& real_files();

}  // namespace troupe::detail
