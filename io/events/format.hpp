#pragma once

#include <cstdint>
#include <string_view>

#include "io/files/checks.hpp"

// What the writer and the reader of event files agree on.
namespace troupe::detail::event_format {

inline constexpr std::string_view file_prefix = "events.out.tfevents.";
/// TensorBoard renders text as Markdown. Indented, it is a code block and is shown as it is.
inline constexpr std::string_view text_indent = "    ";

// Field numbers, from TensorBoard's event.proto, summary.proto, tensor.proto and graph.proto.
namespace event {
inline constexpr int wall_time = 1, step = 2, file_version = 3, graph_def = 4, summary = 5,
                     session_log = 7;
}
namespace value {
inline constexpr int tag = 1, simple_value = 2, image = 4, histogram = 5, tensor = 8, metadata = 9;
}
namespace tensor_field {
inline constexpr int dtype = 1, content = 4, floats = 5, doubles = 6, strings = 8;
}
inline constexpr int summary_value = 1, image_bytes = 4, session_status = 1, plugin_data = 1,
                     plugin_name = 1, plugin_content = 2, graph_node = 1, node_name = 1;
// Values of the enums in those files.
inline constexpr int session_started = 1, float_dtype = 1, double_dtype = 2, string_dtype = 7;

/// Whether a line of `text` ends with its character `i`.
inline bool ends_line(std::string_view text, std::size_t i) {
  return text[i] == '\n' || (text[i] == '\r' && !text.substr(i).starts_with("\r\n"));
}

}  // namespace troupe::detail::event_format
