#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <troupe/safetensors.hpp>

// The JSON of a safetensors file. It never becomes a document of nlohmann's, whose destructor
// allocates, and so would abort with the heap full.
namespace troupe::detail {

struct HeaderEntry {
  std::optional<std::string> dtype;
  std::optional<std::vector<std::int64_t>> shape;
  std::optional<std::vector<std::int64_t>> data_offsets;
};

struct HeaderJson {
  std::map<std::string, HeaderEntry> entries;  ///< Every field of each is set.
  Metadata metadata;
};

/// Throws `Errc::bad_format`. The caller must add the file's name to the message.
HeaderJson parse_header_json(const std::string& text);
/// Throws `Errc::invalid_argument` for a name that the format cannot hold.
std::string format_header_json(const HeaderJson& header);

}  // namespace troupe::detail
