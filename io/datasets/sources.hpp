#pragma once

#include "io/files/stream.hpp"

namespace troupe::detail {

/// Which reader of readers.hpp takes a file.
enum class DataFormat : std::uint8_t { table, array, examples };

/// A file, or a member of an archive, that has data.
struct DataSource {
  Path path;
  /// The words of its name and of its archive's name, which show its part in the data set.
  std::vector<std::string> words;
  DataFormat format = DataFormat::table;
  Opener open;
  bool is_empty = false;  ///< It has no bytes, and so no format.
};

/// The lower-case words and numbers in a name, without the extensions that say nothing of its role.
std::vector<std::string> words_in(std::string_view name);

/// For a message: the names of the first few items, and how many more there are.
template <class Item, class Name>
std::string first_few(const std::vector<Item>& items, Name name) {
  constexpr std::size_t most = 20;
  std::string list;
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i)
    list += (i == 0 ? "" : ", ") + std::invoke(name, items[i]);
  return items.size() > most ? fmt::format("{} and {} more", list, items.size() - most) : list;
}

/// A file is one source, unless it is an archive. Throws if no data set has its format.
std::vector<DataSource> sources_in_file(const Path& path);
/// The sources in order of name, without what is plainly not data, such as a README.
std::vector<DataSource> sources_in_folder(const Path& folder);

}  // namespace troupe::detail
