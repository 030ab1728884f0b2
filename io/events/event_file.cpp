#include "io/events/event_file.hpp"

namespace troupe::detail {

File EventFile::create(WallTime now) {
  File file = directories_.create_file(files_, directory_, suffix_, now);
  path_ = file.path();
  std::string version;
  append_record(version, VersionEvent{}, 0, now);
  try {
    file.write(bytes_of(version));
  } catch (...) {
    remove_file(files_, path_);  // A full disk would otherwise gain an empty file at every attempt.
    throw;
  }
  has_unsynced_name_ = true;
  return file;
}

void EventFile::append(Bytes& records, WallTime now) {
  try {
    File file = path_.empty() ? create(now) : File::open_to_append(files_, path_);
    if (unsynced_.empty() || unsynced_.back() != path_) unsynced_.push_back(path_);
    const Bytes all = records;
    file.write_from(records);
    records = all;  // A failure at the close may have lost any of the records.
    file.close();
    records = {};
  } catch (...) {
    path_.clear();
    throw;
  }
}

void EventFile::sync() {
  while (!unsynced_.empty()) {
    // A failed sync is reported once and not retried, since the system drops the unwritten bytes.
    const Path file = std::move(unsynced_.back());
    unsynced_.pop_back();
    File::open_to_append(files_, file).sync();
    if (has_unsynced_name_) sync_directories_above(files_, file);
    has_unsynced_name_ = false;
  }
}

}  // namespace troupe::detail
