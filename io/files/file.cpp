#include "io/files/file.hpp"

#include <fcntl.h>

#include <cerrno>
#include <system_error>

namespace troupe::detail {
namespace {

/// Returns `result`. Throws if it is a failure other than the `tolerated` one.
template <class T>
T checked(T result, std::string_view action, const Path& path, int tolerated = 0) {
  if (result >= 0 || result == -tolerated) return result;
  fail(result == -ENOENT ? Errc::not_found : Errc::io, "cannot {} {}: {}", action, path.string(),
       std::generic_category().message(static_cast<int>(-result)));
}

Path directory_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// Takes a name that is free, since an existing file may be the user's or another writer's.
File create_partial(FileSystem& files, const Path& path) {
  for (int taken = 0;; ++taken) {
    const std::string number = taken == 0 ? "" : fmt::format(".{}", taken);
    if (std::optional<File> file =
            File::create_new(files, fmt::format("{}{}{}", path.string(), number, partial_suffix)))
      return std::move(*file);
  }
}

}  // namespace

File File::open(FileSystem& files, const Path& path, int flags, std::string_view action) {
  return {files, checked(files.open(path, flags), action, path), path};
}

File File::open_to_read(FileSystem& files, const Path& path) {
  File file = open(files, path, O_RDONLY | O_NONBLOCK, "open");  // Or a pipe would block.
  if (checked(files.size(file.descriptor_), "inspect", path, EINVAL) < 0)
    fail(Errc::io, "cannot read {}: it is not a regular file", path.string());
  return file;
}

File File::open_to_append(FileSystem& files, const Path& path) {
  return open(files, path, O_WRONLY | O_APPEND, "append to");
}

std::optional<File> File::create_new(FileSystem& files, const Path& path) {
  const int descriptor =
      checked(files.open(path, O_WRONLY | O_CREAT | O_EXCL), "create", path, EEXIST);
  return descriptor < 0 ? std::nullopt : std::optional(File(files, descriptor, path));
}

std::shared_ptr<void> File::lock(FileSystem& files, const Path& path) {
  // NFS locks only a file that is open for writing.
  const File file = open(files, path, O_RDWR | O_CREAT, "create");
  std::shared_ptr<void> held;
  checked(files.lock(file.descriptor_, held), "lock", path, EWOULDBLOCK);
  return held;
}

File::~File() {
  if (descriptor_ >= 0) files_.close(descriptor_);
}

std::int64_t File::size() const { return checked(files_.size(descriptor_), "inspect", path_); }

std::size_t File::read(std::span<std::byte> buffer) {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const std::int64_t count =
        checked(files_.read(descriptor_, buffer.subspan(done)), "read", path_, EINTR);
    if (count == 0) break;
    if (count > 0) done += count;
  }
  return done;
}

void File::write_from(Bytes& rest) {
  while (!rest.empty()) {
    const std::int64_t count = checked(files_.write(descriptor_, rest), "write", path_, EINTR);
    if (count > 0) rest = rest.subspan(count);
  }
}

void File::sync() {
  // The file system has no such operation, as some have none for directories, or is read-only.
  if (const int result = files_.sync(descriptor_); result != -EROFS)
    checked(result, "sync", path_, EINVAL);
}

void File::close() { checked(files_.close(std::exchange(descriptor_, -1)), "write", path_, EINTR); }

std::string read_whole_file(FileSystem& files, const Path& path) {
  File file = File::open_to_read(files, path);
  std::string contents(file.size(), '\0');
  contents.resize(file.read(std::as_writable_bytes(std::span(contents))));
  return contents;
}

void replace_file(FileSystem& files, const Path& path, std::span<const Bytes> parts) {
  replace_file(files, path, [&](File& file) {
    for (const Bytes part : parts) file.write(part);
  });
}

void replace_file(FileSystem& files, const Path& path, const std::function<void(File&)>& write) {
  File file = create_partial(files, path);
  const Path partial = file.path();
  try {
    write(file);
    file.sync();
    file.close();
    checked(files.rename(partial, path), "replace", path);
  } catch (...) {
    files.unlink(partial);
    throw;
  }
  File::open(files, directory_of(path), O_RDONLY | O_DIRECTORY, "open").sync();
}

void sync_directories_above(FileSystem& files, const Path& path) {
  for (Path below = path; below.has_relative_path(); below = below.parent_path()) {
    const Path above = directory_of(below);
    // A directory that we may not read was made by somebody else, and so needs no sync from us.
    const int descriptor =
        checked(files.open(above, O_RDONLY | O_DIRECTORY), "open", above, EACCES);
    if (descriptor >= 0) File(files, descriptor, above).sync();
  }
}

void rename_file(FileSystem& files, const Path& from, const Path& to) {
  checked(files.rename(from, to), "rename", from);
}

void remove_file(FileSystem& files, const Path& path) {
  checked(files.unlink(path), "remove", path, ENOENT);
}

void make_directories(FileSystem& files, const Path& path) {
  checked(files.make_directories(path), "create the directory", path);
}

std::vector<std::string> list_directory(FileSystem& files, const Path& directory) {
  std::vector<std::string> names;
  checked(files.list(directory, names), "list", directory, ENOENT);
  return names;
}

}  // namespace troupe::detail
