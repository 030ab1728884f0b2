#include "io/events/event_directories.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "io/events/format.hpp"
#include "io/files/host_name.hpp"

namespace troupe::detail {
namespace {

constexpr std::string_view prefix = event_format::file_prefix;
constexpr std::int64_t counters = 1'000'000;
constexpr std::size_t large_directory = 32;  // Names. Fewer are quick to list again.
constexpr std::size_t most_listings = 4096;

std::int64_t leading_number(std::string_view text) {
  std::int64_t number = 0;
  const std::string_view digits = text.substr(0, 10);
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

std::string name_after(std::string_view last, std::int64_t seconds) {
  std::string writer = fmt::format("{}.{}.", host_name(), ::getpid());
  std::ranges::replace(writer, '/', '_');
  const auto stem = [&](std::int64_t time) {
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

std::string last_event_file(const std::vector<std::string>& names) {
  std::string_view last;
  for (const std::string_view name : names) {
    if (name.starts_with(prefix) && leading_number(name.substr(prefix.size())) > 0)
      last = std::max(last, name);
  }
  return std::string(last);
}

Path listing_key(const Path& directory) { return (directory / "").lexically_normal(); }

}  // namespace

EventDirectories::Listing* EventDirectories::listing_of(FileSystem& files, const Path& directory) {
  if (listings_.empty()) return nullptr;
  const auto found = listings_.find(listing_key(directory));
  if (found == listings_.end()) return nullptr;
  const std::int64_t stamp = files.change_stamp(directory);
  if (stamp >= 0 && stamp == found->second.stamp) return &found->second;
  listings_.erase(found);
  return nullptr;
}

// Making a run's directory changes the stamp of its parent, but adds no event file to the parent.
// So the parent's remembered listing is kept.
void EventDirectories::make_directory(FileSystem& files, const Path& directory) {
  std::map<Listing*, Path> above;
  for (Path below = directory; !listings_.empty() && below.has_relative_path();) {
    below = below.parent_path();
    const Path path = below.empty() ? "." : below;
    if (const auto found = listings_.find(listing_key(path));
        found != listings_.end() && found->second.stamp == files.change_stamp(path))
      above.emplace(&found->second, path);
  }
  make_directories(files, directory);
  for (const auto& [listing, path] : above) listing->stamp = files.change_stamp(path);
}

File EventDirectories::create_file(FileSystem& files, const Path& directory,
                                   const std::string& suffix,
                                   std::chrono::system_clock::time_point now) {
  const Listing* known = listing_of(files, directory);
  std::string last = known != nullptr ? known->last_name : "";
  bool is_large = known != nullptr;
  if (known == nullptr) {
    make_directory(files, directory);
    const std::vector<std::string> names = list_directory(files, directory);
    last = last_event_file(names);
    is_large = names.size() >= large_directory;
  }
  while (true) {
    last = name_after(last, std::chrono::system_clock::to_time_t(now));
    last += suffix;
    std::optional<File> file = File::create_new(files, directory / last);
    if (!file) continue;
    if (is_large) {
      if (known == nullptr && listings_.size() == most_listings) listings_.erase(listings_.begin());
      listings_[listing_key(directory)] = {last, files.change_stamp(directory)};
    }
    return std::move(*file);
  }
}

}  // namespace troupe::detail
