#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/tensor/fail.hpp"
#include "io/files/file_system.hpp"

// All of troupe's file access. Failures are errors that name the path and the system's reason.
namespace troupe::detail {

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

class File {
 public:
  /// Throws unless it is a regular file, since reading a pipe or a device may never end.
  static File open_to_read(FileSystem& files, const Path& path);
  static File open_to_append(FileSystem& files, const Path& path);
  /// Gives no file if the path exists.
  static std::optional<File> create_new(FileSystem& files, const Path& path);
  /// Creates the file if need be, and locks it until the last copy of the result is destroyed or
  /// the process ends. Returns null if the file is locked already.
  static std::shared_ptr<void> lock(FileSystem& files, const Path& path);

  File(File&& other) noexcept
      : files_(other.files_),
        descriptor_(std::exchange(other.descriptor_, -1)),
        path_(std::move(other.path_)) {}
  File& operator=(File&&) = delete;
  ~File();

  const Path& path() const { return path_; }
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
  friend void replace_file(FileSystem& files, const Path& path,
                           const std::function<void(File&)>& write);
  friend void sync_directories_above(FileSystem& files, const Path& path);
  File(FileSystem& files, int descriptor, Path path)
      : files_(files), descriptor_(descriptor), path_(std::move(path)) {}
  static File open(FileSystem& files, const Path& path, int flags, std::string_view action);

  FileSystem& files_;
  int descriptor_;
  Path path_;
};

std::string read_whole_file(FileSystem& files, const Path& path);
/// Writes `parts` to the disk, and only then gives them the name `path`.
void replace_file(FileSystem& files, const Path& path, std::span<const Bytes> parts);
/// The same, for contents that `write` puts in an empty file.
void replace_file(FileSystem& files, const Path& path, const std::function<void(File&)>& write);
/// What `replace_file` adds to a name while it writes. If that name is taken, a number comes first.
inline constexpr std::string_view partial_suffix = ".partial";

/// Makes the name `path` outlast a power cut, which takes a sync of each directory on its way.
void sync_directories_above(FileSystem& files, const Path& path);
void rename_file(FileSystem& files, const Path& from, const Path& to);
void remove_file(FileSystem& files, const Path& path);
void make_directories(FileSystem& files, const Path& path);
/// The names in `directory`, in no order. None, if it does not exist.
std::vector<std::string> list_directory(FileSystem& files, const Path& directory);

template <class... Args>
[[noreturn]] void bad_file(const Path& path, fmt::format_string<const Args&...> format,
                           const Args&... args) {
  fail(Errc::bad_format, "{}: {}", path.string(),
       fmt::vformat(format, fmt::make_format_args(args...)));
}

/// Calls `parse`, and puts `path` in its errors. Errors such as an impossible shape become
/// `Errc::bad_format`, since the file is their cause.
template <class Parse>
auto naming_file(const Path& path, Parse parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.message().find(path.string() + ':') != std::string::npos) throw;
    const bool is_content = error.code() <= Errc::type_mismatch;
    fail(is_content ? Errc::bad_format : error.code(), "{}: {}", path.string(),
         error.description());
  }
}

}  // namespace troupe::detail
