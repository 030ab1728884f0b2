#pragma once

#include "actors/testkit/fault_list.hpp"
#include "actors/testkit/history.hpp"
#include "actors/testkit/memory_disk.hpp"

namespace troupe::detail {

/// The file system that a stage's runtime uses: a `MemoryDisk` with the stage's faults injected.
class FaultyFiles final : public FileSystem {
 public:
  FaultyFiles(FaultList& faults, Chooser& chooser, History& history)
      : faults_(faults), chooser_(chooser), history_(history) {}

  MemoryDisk& disk() { return disk_; }
  void lose_unsynced(testkit::Loss loss);

  int open(const Path& path, int flags) override {
    return is_off() ? -EIO : disk_.open(path, flags);
  }
  int close(int descriptor) override { return disk_.close(descriptor); }
  std::int64_t size(int descriptor) override { return is_off() ? -EIO : disk_.size(descriptor); }
  std::int64_t read(int descriptor, std::span<std::byte> buffer) override {
    return is_off() ? -EIO : disk_.read(descriptor, buffer);
  }
  std::int64_t write(int descriptor, Bytes bytes) override;
  int sync(int descriptor) override {
    return power_fails("a sync") ? -EIO : disk_.sync(descriptor);
  }
  int rename(const Path& from, const Path& to) override {
    return power_fails("a rename") ? -EIO : disk_.rename(from, to);
  }
  int unlink(const Path& path) override { return is_off() ? -EIO : disk_.unlink(path); }
  int make_directories(const Path& path) override {
    return is_off() ? -EIO : disk_.make_directories(path);
  }
  int list(const Path& directory, std::vector<std::string>& names) override {
    return is_off() ? -EIO : disk_.list(directory, names);
  }
  std::int64_t change_stamp(const Path& directory) override {
    return is_off() ? -EIO : disk_.change_stamp(directory);
  }
  int lock(int descriptor, std::shared_ptr<void>& held) override {
    return is_off() ? -EIO : disk_.lock(descriptor, held);
  }

 private:
  bool is_off() const { return is_active(power_cut_); }
  bool power_fails(const char* occasion);

  FaultList& faults_;
  Chooser& chooser_;
  History& history_;
  MemoryDisk disk_;
  const FaultRule* power_cut_ = nullptr;
  const FaultRule* filled_by_ = nullptr;
};

}  // namespace troupe::detail
