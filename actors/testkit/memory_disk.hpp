#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "io/files/file_system.hpp"

namespace troupe::detail {

/// A file system in memory that promises no more than POSIX does: a file's bytes are kept once it
/// has been synced, and a name once its directory has.
class MemoryDisk : public FileSystem {
 public:
  int open(const Path& path, int flags) override;
  int close(int descriptor) override;
  std::int64_t size(int descriptor) override;
  std::int64_t read(int descriptor, std::span<std::byte> buffer) override;
  /// Always at the end of the file.
  std::int64_t write(int descriptor, Bytes bytes) override;
  int sync(int descriptor) override;
  int rename(const Path& from, const Path& to) override;
  int unlink(const Path& path) override;
  int make_directories(const Path& path) override;
  int list(const Path& directory, std::vector<std::string>& names) override;
  std::int64_t change_stamp(const Path& directory) override;
  int lock(int descriptor, std::shared_ptr<void>& held) override;

  /// `survives(count)` gives a number below `count`: how many of a file's unsynced bytes stay, or 1
  /// if a change to a name does.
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
    bool was_truncated = false;  // Since its last sync. Otherwise it has only grown.
    std::int64_t changes = 0;    // To `entries`.
    std::weak_ptr<void> lock{};
  };
  struct OpenFile {
    std::shared_ptr<Inode> inode;
    std::size_t position = 0;
  };
  /// Where a path leads.
  struct PathLookup {
    int error = 0;               // If the directory is not there.
    Inode* directory = nullptr;  // Null for the root.
    std::string name{};
    std::shared_ptr<Inode> inode{};  // Null if the name is free.
  };

  PathLookup find(const Path& path, bool makes_directories = false);
  static void lose_unsynced(Inode& inode, const Survives& survives);

  std::shared_ptr<Inode> root_ = std::make_shared<Inode>();
  std::map<int, OpenFile> open_files_;
};

}  // namespace troupe::detail
