#include "actors/testkit/memory_disk.hpp"

#include <fcntl.h>

#include <cerrno>

namespace troupe::detail {

MemoryDisk::PathLookup MemoryDisk::find(const Path& path, bool makes_directories) {
  std::vector<std::string_view> names;
  for (const Path& part : path) {
    const std::string_view name = part.native();
    if (name == "..") {
      if (!names.empty()) names.pop_back();
    } else if (!name.empty() && name != "." && name[0] != '/') {
      names.push_back(name);
    }
  }
  PathLookup lookup{.inode = root_};
  for (const std::string_view name : names) {
    if (!lookup.inode || !lookup.inode->is_directory) return {lookup.inode ? ENOTDIR : ENOENT};
    lookup.directory = lookup.inode.get();
    Entries& entries = lookup.directory->entries;
    auto entry = entries.find(name);
    if (entry == entries.end() && makes_directories) {
      entry = entries.emplace(name, std::make_shared<Inode>()).first;
      ++lookup.directory->changes;
    }
    lookup.inode = entry == entries.end() ? nullptr : entry->second;
  }
  if (!names.empty()) lookup.name = names.back();
  return lookup;
}

int MemoryDisk::open(const Path& path, int flags) {
  PathLookup lookup = find(path);
  if (lookup.error != 0) return -lookup.error;
  if (!lookup.inode) {
    if ((flags & O_CREAT) == 0) return -ENOENT;
    lookup.inode = lookup.directory->entries[lookup.name] =
        std::make_shared<Inode>(Inode{.is_directory = false});
    ++lookup.directory->changes;
  } else if ((flags & O_EXCL) != 0) {
    return -EEXIST;
  }
  Inode& inode = *lookup.inode;
  if (inode.is_directory && (flags & O_ACCMODE) != O_RDONLY) return -EISDIR;
  if (!inode.is_directory && (flags & O_DIRECTORY) != 0) return -ENOTDIR;
  if ((flags & O_TRUNC) != 0 && !inode.bytes.empty()) {
    inode.bytes.clear();
    inode.was_truncated = true;
  }
  const int descriptor = open_files_.empty() ? 0 : open_files_.rbegin()->first + 1;
  open_files_[descriptor] = {lookup.inode};
  return descriptor;
}

int MemoryDisk::close(int descriptor) { return open_files_.erase(descriptor) > 0 ? 0 : -EBADF; }

std::int64_t MemoryDisk::size(int descriptor) {
  const Inode& inode = *open_files_.at(descriptor).inode;
  return inode.is_directory ? -EINVAL : std::ssize(inode.bytes);
}

std::int64_t MemoryDisk::read(int descriptor, std::span<std::byte> buffer) {
  auto& [inode, position] = open_files_.at(descriptor);
  const std::size_t count = inode->bytes.copy(reinterpret_cast<char*>(buffer.data()), buffer.size(),
                                              std::min(position, inode->bytes.size()));
  position += count;
  return static_cast<std::int64_t>(count);
}

std::int64_t MemoryDisk::write(int descriptor, Bytes bytes) {
  open_files_.at(descriptor)
      .inode->bytes.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return std::ssize(bytes);
}

int MemoryDisk::sync(int descriptor) {
  Inode& inode = *open_files_.at(descriptor).inode;
  inode.synced_entries = inode.entries;
  if (std::exchange(inode.was_truncated, false)) inode.synced_bytes.clear();
  inode.synced_bytes.append(inode.bytes, inode.synced_bytes.size());
  return 0;
}

int MemoryDisk::rename(const Path& from, const Path& to) {
  const PathLookup source = find(from);
  const PathLookup target = find(to);
  if (source.error != 0 || target.error != 0)
    return -(source.error != 0 ? source.error : target.error);
  if (!source.inode) return -ENOENT;
  if (source.inode->is_directory || (target.inode && target.inode->is_directory)) return -EISDIR;
  source.directory->entries.erase(source.name);
  target.directory->entries[target.name] = source.inode;
  ++source.directory->changes;
  ++target.directory->changes;
  return 0;
}

int MemoryDisk::unlink(const Path& path) {
  const PathLookup lookup = find(path);
  if (!lookup.inode) return lookup.error != 0 ? -lookup.error : -ENOENT;
  if (lookup.inode->is_directory) return -EISDIR;
  lookup.directory->entries.erase(lookup.name);
  ++lookup.directory->changes;
  return 0;
}

int MemoryDisk::make_directories(const Path& path) {
  const PathLookup lookup = find(path, true);
  return lookup.inode && lookup.inode->is_directory ? 0 : -ENOTDIR;
}

int MemoryDisk::list(const Path& directory, std::vector<std::string>& names) {
  const PathLookup lookup = find(directory);
  if (!lookup.inode) return lookup.error != 0 ? -lookup.error : -ENOENT;
  if (!lookup.inode->is_directory) return -ENOTDIR;
  for (const auto& [name, inode] : lookup.inode->entries) names.push_back(name);
  return 0;
}

std::int64_t MemoryDisk::change_stamp(const Path& directory) {
  const PathLookup lookup = find(directory);
  return lookup.inode ? lookup.inode->changes : -ENOENT;
}

int MemoryDisk::lock(int descriptor, std::shared_ptr<void>& held) {
  Inode& inode = *open_files_.at(descriptor).inode;
  if (!inode.lock.expired()) return -EWOULDBLOCK;
  inode.lock = held = std::make_shared<bool>();
  return 0;
}

void MemoryDisk::lose_unsynced(const Survives& survives) { lose_unsynced(*root_, survives); }

void MemoryDisk::lose_unsynced(Inode& inode, const Survives& survives) {
  if (std::exchange(inode.was_truncated, false)) {
    if (survives(2) == 0)
      inode.bytes = inode.synced_bytes;
    else
      inode.synced_bytes.clear();
  }
  const std::size_t synced = inode.synced_bytes.size();
  inode.bytes.resize(synced + survives(inode.bytes.size() - synced + 1));
  inode.synced_bytes = inode.bytes;

  Entries& kept = inode.synced_entries;
  std::erase_if(kept, [&](const auto& entry) {
    return !inode.entries.contains(entry.first) && survives(2) == 1;
  });
  for (const auto& [name, child] : inode.entries) {
    const auto before = kept.find(name);
    if ((before == kept.end() || before->second != child) && survives(2) == 1) kept[name] = child;
  }
  inode.entries = kept;
  ++inode.changes;
  for (const auto& [name, child] : kept) lose_unsynced(*child, survives);
}

}  // namespace troupe::detail
