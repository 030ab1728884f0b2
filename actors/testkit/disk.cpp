#include <troupe/testkit/disk.hpp>

#include <array>

#include "actors/testkit/stage_host.hpp"
#include "io/files/file.hpp"

namespace troupe::testkit {
namespace {

using namespace detail;

void write_synced(FileSystem& files, const Path& file, std::string_view contents) {
  if (file.has_parent_path()) make_directories(files, file.parent_path());
  replace_file(files, file, std::array{bytes_of(contents)});
  sync_directories_above(files, file);
}

void copy_tree(FileSystem& from, const Path& source, FileSystem& to, const Path& target) {
  std::vector<std::string> names;
  // `source` is a file. If it is not, reading it throws the right error.
  if (from.list(source, names) != 0) {
    write_synced(to, target, read_whole_file(from, source));
    return;
  }
  make_directories(to, target);
  sync_directories_above(to, target);
  for (const std::string& name : names) copy_tree(from, source / name, to, target / name);
}

}  // namespace

std::string Disk::read(const Path& file) const {
  return read_whole_file(host_.simulated_files().disk(), file);
}

void Disk::write(const Path& file, std::string_view contents) const {
  write_synced(host_.simulated_files().disk(), file, contents);
}

std::vector<std::string> Disk::list(const Path& directory) const {
  return list_directory(host_.simulated_files().disk(), directory);
}

void Disk::copy_in(const Path& real, const Path& path) const {
  copy_tree(real_files(), real, host_.simulated_files().disk(), path);
}

void Disk::copy_out(const Path& path, const Path& real) const {
  copy_tree(host_.simulated_files().disk(), path, real_files(), real);
}

void Disk::power_cycle(Loss loss) const { host_.simulated_files().lose_unsynced(loss); }

}  // namespace troupe::testkit
