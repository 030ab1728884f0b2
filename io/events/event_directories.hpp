#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>

#include "io/files/file.hpp"

namespace troupe::detail {

/// Makes event files. TensorBoard reads a directory's files in order of name, so a new one must
/// sort after all that are there, even if the clock has not moved or has gone back. To spare each
/// new file a listing, this remembers the last name in a large directory until somebody else
/// changes the directory. It is for one thread at a time.
class EventDirectories {
 public:
  /// Creates an empty event file, and `directory` if need be. The file's name ends in `suffix`.
  File create_file(FileSystem& files, const Path& directory, const std::string& suffix,
                   std::chrono::system_clock::time_point now);

 private:
  struct Listing {
    std::string last_name;
    std::int64_t stamp;  // The directory's stamp when it was listed.
  };

  void make_directory(FileSystem& files, const Path& directory);
  /// The remembered listing, or null if there is none or it is out of date.
  Listing* listing_of(FileSystem& files, const Path& directory);

  std::map<Path, Listing> listings_;
};

}  // namespace troupe::detail
