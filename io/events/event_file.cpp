#include "io/events/event_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "io/events/format.hpp"

namespace troupe::detail {
namespace {

constexpr std::string_view prefix = event_format::file_prefix;
constexpr std::int64_t counters = 1'000'000;

std::string host_name() {
  std::array<char, 256> buffer{};
  ::gethostname(buffer.data(), buffer.size() - 1);
  std::string name = buffer.data();
  std::ranges::replace(name, '/', '_');
  return name;
}

std::int64_t leading_number(std::string_view text) {
  std::int64_t number = 0;
  const std::string_view digits = text.substr(0, 10);
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

/// TensorBoard reads a directory's files in order of name, so a new one must sort after `last`,
/// even if the clock has not moved or has gone back.
std::string name_after(std::string_view last, std::int64_t seconds) {
  const auto stem = [writer = fmt::format("{}.{}.", host_name(), ::getpid())](std::int64_t time) {
    return fmt::format("{}{:010}.{}", prefix, time, writer);
  };
  std::int64_t counter = 0;
  if (!last.empty()) {
    seconds = std::max(seconds, leading_number(last.substr(prefix.size())));
    const std::string same = stem(seconds);
    if (last.starts_with(same)) counter = leading_number(last.substr(same.size())) + 1;
    if (counter >= counters || fmt::format("{}{:06}", same, counter) <= last) {
      ++seconds;
      counter = 0;
    }
  }
  return fmt::format("{}{:06}", stem(seconds), counter);
}

}  // namespace

File EventFile::create(WallTime now) {
  make_directories(files_, directory_);
  std::string last;
  for (const std::string& name : list_directory(files_, directory_)) {
    if (name.starts_with(prefix) &&
        leading_number(std::string_view(name).substr(prefix.size())) > 0) {
      last = std::max(last, name);
    }
  }
  while (true) {
    last = name_after(last, std::chrono::system_clock::to_time_t(now));
    path_ = directory_ / last;
    if (std::optional<File> file = File::create_new(files_, path_)) {
      std::string version;
      append_record(version, VersionEvent{}, 0, now);
      try {
        file->write(bytes_of(version));
      } catch (...) {
        remove_file(files_,
                    path_);  // A full disk would otherwise gain an empty file at every attempt.
        throw;
      }
      has_unsynced_name_ = true;
      return std::move(*file);
    }
  }
}

void EventFile::append(Bytes& records, WallTime now) {
  try {
    File file = path_.empty() ? create(now) : File::open_to_append(files_, path_);
    if (unsynced_.empty() || unsynced_.back() != path_) unsynced_.push_back(path_);
    const Bytes all = records;
    file.write_from(records);
    records = all;  // A failure that shows only at the close could have lost any of them.
    file.close();
    records = {};
  } catch (...) {
    path_.clear();
    throw;
  }
}

void EventFile::sync() {
  while (!unsynced_.empty()) {
    // A failure is reported once: the system would not try those bytes again either.
    const Path file = std::move(unsynced_.back());
    unsynced_.pop_back();
    File::open_to_append(files_, file).sync();
    if (has_unsynced_name_) sync_directories_above(files_, file);
    has_unsynced_name_ = false;
  }
}

}  // namespace troupe::detail
