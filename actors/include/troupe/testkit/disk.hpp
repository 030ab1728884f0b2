#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::detail {
class StageHost;
}  // namespace troupe::detail

namespace troupe::testkit {

/// How much of the unsynced data, both file contents and directory entries, a power cut loses.
enum class Loss : std::uint8_t {
  all,
  /// The schedule chooses how much of the end of each file is lost, and which of the changes to
  /// directories.
  some,
};

/// A stage's simulated disk, which is in memory and starts empty. The runtime's summary writers and
/// checkpoint directories use it. The calls of this class are for the test itself: they bypass the
/// injected faults, and whatever they write is synced. Relative paths start at the disk's root.
class Disk {
 public:
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;

  std::string read(const std::filesystem::path& file) const;
  /// Also creates any missing parent directories.
  void write(const std::filesystem::path& file, std::string_view contents) const;
  /// The names in `directory`, sorted. The list is empty if the directory does not exist.
  std::vector<std::string> list(const std::filesystem::path& directory) const;

  /// Copies a file or a whole directory from `real`, on the machine's disk, to `path` on this one.
  void copy_in(const std::filesystem::path& real, const std::filesystem::path& path) const;
  /// Copies a file or a whole directory from `path` on this disk to `real`, on the machine's disk.
  void copy_out(const std::filesystem::path& path, const std::filesystem::path& real) const;

  /// Simulates a power cut between two steps. Unsynced data is lost, and the disk then works again.
  void power_cycle(Loss loss = Loss::all) const;

 private:
  friend class Stage;
  friend detail::StageHost;
  explicit Disk(detail::StageHost& host) : host_(host) {}

  detail::StageHost& host_;
};

}  // namespace troupe::testkit
