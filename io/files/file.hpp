#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/tensor/fail.hpp"

// All of troupe's file access. Failures are errors that name the path and the system's reason.
namespace troupe::detail {

using Path = std::filesystem::path;
using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

class File {
 public:
  /// It must be a regular file, so that reading it ends.
  static File open_to_read(const Path& path);
  static File open_to_append(const Path& path);
  /// Nothing, if the path exists.
  static std::optional<File> create_new(const Path& path);

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}
  File& operator=(File&&) = delete;
  ~File();

  std::int64_t size() const;
  /// Fills `buffer`, or as much of it as the file has left.
  std::size_t read(std::span<std::byte> buffer);
  void write(Bytes bytes) { write_from(bytes); }
  /// After a failure, `rest` is what was not written.
  void write_from(Bytes& rest);
  void sync();
  /// Some file systems report a failed write only here.
  void close();

 private:
  friend void replace_file(const Path& path, std::span<const Bytes> parts);
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}
  static File open(const Path& path, int flags, std::string_view action);

  int descriptor_;
  Path path_;
};

/// Writes `parts` to the disk, and only then gives them the name `path`.
void replace_file(const Path& path, std::span<const Bytes> parts);
/// What `replace_file` adds to a name while it writes.
inline constexpr std::string_view partial_suffix = ".partial";

void remove_file(const Path& path);
void make_directories(const Path& path);
/// The names in `directory`, in no order. None, if it does not exist.
std::vector<std::string> list_directory(const Path& directory);

template <class... Args>
[[noreturn]] void bad_file(const Path& path, fmt::format_string<const Args&...> format,
                           const Args&... args) {
  fail(Errc::bad_format, "{}: {}", path.string(),
       fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace troupe::detail
