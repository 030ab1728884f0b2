#include "io/files/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace troupe::detail {
namespace {

constexpr mode_t permissions = 0666;  // Less the umask.

[[noreturn]] void refused(std::string_view action, const Path& path, int error = errno) {
  fail(error == ENOENT ? Errc::not_found : Errc::io, "cannot {} {}: {}", action, path.string(),
       std::generic_category().message(error));
}

}  // namespace

File File::open(const Path& path, int flags, std::string_view action) {
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC, permissions);
  if (descriptor < 0) refused(action, path);
  return {descriptor, path};
}

File File::open_to_read(const Path& path) {
  File file = open(path, O_RDONLY | O_NONBLOCK, "open");  // Opening a pipe would wait otherwise.
  struct stat status{};
  if (::fstat(file.descriptor_, &status) != 0) refused("inspect", path);
  if (!S_ISREG(status.st_mode))
    fail(Errc::io, "cannot read {}: it is not a regular file", path.string());
  return file;
}

File File::open_to_append(const Path& path) { return open(path, O_WRONLY | O_APPEND, "append to"); }

std::optional<File> File::create_new(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
  if (descriptor >= 0) return File(descriptor, path);
  if (errno != EEXIST) refused("create", path);
  return std::nullopt;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) refused("inspect", path_);
  return status.st_size;
}

std::size_t File::read(std::span<std::byte> buffer) {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = ::read(descriptor_, buffer.data() + done, buffer.size() - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) refused("read", path_);
    if (count > 0) done += count;
  }
  return done;
}

void File::write_from(Bytes& rest) {
  while (!rest.empty()) {
    const ssize_t count = ::write(descriptor_, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) refused("write", path_);
    if (count > 0) rest = rest.subspan(count);
  }
}

void File::sync() {
  // EINVAL: the file system has no such operation, as some have none for directories.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) refused("sync", path_);
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) refused("write", path_);
}

void replace_file(const Path& path, std::span<const Bytes> parts) {
  const Path partial = path.string() + std::string(partial_suffix);
  File file = File::open(partial, O_WRONLY | O_CREAT | O_TRUNC, "create");
  try {
    for (const Bytes part : parts) file.write(part);
    file.sync();
    file.close();
    if (::rename(partial.c_str(), path.c_str()) != 0) refused("replace", path);
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
  File::open(path.has_parent_path() ? path.parent_path() : ".", O_RDONLY | O_DIRECTORY, "open")
      .sync();
}

void remove_file(const Path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) refused("remove", path);
}

void make_directories(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) refused("create the directory", path, error.value());
}

std::vector<std::string> list_directory(const Path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error.value() != ENOENT) refused("list", directory, error.value());
  return names;
}

}  // namespace troupe::detail
