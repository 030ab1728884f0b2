#pragma once

#include "io/files/stream.hpp"

namespace troupe::detail {

enum class DataFormat : std::uint8_t { table, array, examples };

/// A file, or a member of an archive, that has data.
struct DataSource {
  Path path;
  /// What its place in a data set is told by: the words of its name, and of its archive's.
  std::vector<std::string> words;
  DataFormat format = DataFormat::table;
  Opener open;
  bool is_empty = false;  ///< It has no bytes, and so no format.
};

/// The lower-case words and numbers in a name, without the extensions that say nothing of its role.
std::vector<std::string> words_in(std::string_view name);

/// A file is one source, unless it is an archive. Throws if it is of no format for data.
std::vector<DataSource> sources_in_file(const Path& path);
/// In order of name, without what is plainly not data, such as a README.
std::vector<DataSource> sources_in_folder(const Path& folder);

}  // namespace troupe::detail
