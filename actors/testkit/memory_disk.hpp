#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "io/files/file_system.hpp"

namespace troupe::detail {

/// A file system in memory that promises no more than POSIX does. A file's bytes survive a power
/// cut only once the file has been synced, and its name only once its directory has been synced.
class MemoryDisk : public FileSystem {
 public:
  int open(const Path& path, int flags) override;
  int close(int descriptor) override;
  std::int64_t size(int descriptor) override;
  std::int64_t read(int descriptor, std::span<std::byte> buffer) override;
  /// Always appends to the file.
  std::int64_t write(int descriptor, Bytes bytes) override;
  int sync(int descriptor) override;
  int rename(const Path& from, const Path& to) override;
  int unlink(const Path& path) override;
  int make_directories(const Path& path) override;
  int list(const Path& directory, std::vector<std::string>& names) override;
  std::int64_t change_stamp(const Path& directory) override;
  int lock(int descriptor, std::shared_ptr<void>& held) override;

  /// Decides what survives a power cut, by returning a number below `count`. For a file, the number
  /// is how many of its unsynced bytes are kept. For a truncation or a change to a directory,
  /// `count` is 2, and 1 keeps the change.
  using Survives = std::function<std::uint64_t(std::uint64_t count)>;
  void lose_unsynced(const Survives& survives);

 private:
  struct Inode;
  using Entries = std::map<std::string, std::shared_ptr<Inode>, std::less<>>;

  struct Inode {
    bool is_directory = true;
    Entries entries{};
    Entries synced_entries{};
    std::string bytes{};
    std::string synced_bytes{};
    // Whether it was truncated since its last sync. If not, it has only grown.
    bool was_truncated = false;
    std::int64_t changes = 0;  // Counts the changes to `entries`.
    std::weak_ptr<void> lock{};
  };
  struct OpenFile {
    std::shared_ptr<Inode> inode;
    std::size_t position = 0;
  };
  /// The result of looking up a path.
  struct PathLookup {
    int error = 0;               // An `errno` value if the parent directory cannot be reached.
    Inode* directory = nullptr;  // Null for the root.
    std::string name{};
    std::shared_ptr<Inode> inode{};  // Null if the directory has no entry of that name.
  };

  PathLookup find(const Path& path, bool makes_directories = false);
  static void lose_unsynced(Inode& inode, const Survives& survives);

  std::shared_ptr<Inode> root_ = std::make_shared<Inode>();
  std::map<int, OpenFile> open_files_;
};

}  // namespace troupe::detail
