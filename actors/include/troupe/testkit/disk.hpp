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

/// What a power cut takes of the bytes and the names that were not synced.
enum class Loss : std::uint8_t {
  all,
  some,  ///< As the schedule chooses: the end of each file, and any of the changed names.
};

/// A stage's disk, which is in memory and starts empty. The runtime's writers and checkpoint
/// directories use it. These calls meet no fault, and what they write is synced. Relative paths
/// start at its root.
class Disk {
 public:
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;

  std::string read(const std::filesystem::path& file) const;
  /// Makes the directories above it too.
  void write(const std::filesystem::path& file, std::string_view contents) const;
  /// The names in `directory`, sorted. None, if it does not exist.
  std::vector<std::string> list(const std::filesystem::path& directory) const;

  /// Copies a file, or a directory with all that is in it, from the machine's own disk.
  void copy_in(const std::filesystem::path& real, const std::filesystem::path& path) const;
  /// The same, to the machine's own disk.
  void copy_out(const std::filesystem::path& path, const std::filesystem::path& real) const;

  /// Cuts the power and restores it, between two steps.
  void power_cycle(Loss loss = Loss::all) const;

 private:
  friend class Stage;
  friend detail::StageHost;
  explicit Disk(detail::StageHost& host) : host_(host) {}

  detail::StageHost& host_;
};

}  // namespace troupe::testkit
