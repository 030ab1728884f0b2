#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "io/files/checks.hpp"

// What the writer and the reader of event files agree on.
namespace troupe::detail::event_format {

inline constexpr std::string_view file_prefix = "events.out.tfevents.";
/// TensorBoard renders text as Markdown. Indented, it is a code block and is shown as it is.
inline constexpr std::string_view text_indent = "    ";

// Field numbers, from TensorBoard's event.proto, summary.proto and tensor.proto.
namespace event {
inline constexpr int wall_time = 1, step = 2, file_version = 3, graph_def = 4, summary = 5,
                     session_log = 7;
}
namespace value {
inline constexpr int tag = 1, simple_value = 2, image = 4, histogram = 5, tensor = 8, metadata = 9;
}
inline constexpr int summary_value = 1, tensor_string = 8, image_bytes = 4, session_status = 1;
inline constexpr int session_started = 1;

/// Whether a line of `text` ends with its character `i`.
inline bool ends_line(std::string_view text, std::size_t i) {
  return text[i] == '\n' || (text[i] == '\r' && !text.substr(i).starts_with("\r\n"));
}

/// A record is a 64-bit length, this of the length, the data, and this of the data.
inline std::uint32_t masked_checksum(std::span<const std::byte> bytes) {
  return std::rotr(crc32c(bytes), 15) + 0xA282EAD8U;
}

}  // namespace troupe::detail::event_format
