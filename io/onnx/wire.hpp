#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>

#include "engine/tensor/fail.hpp"

// Reads protobuf fields, and checks their wire types. protozero only asserts those, which would not
// catch a damaged file in a release build.
namespace troupe::detail::onnx {

using Reader = protozero::pbf_reader;
using WireType = protozero::pbf_wire_type;

inline Reader& expecting(Reader& message, WireType type) {
  if (message.wire_type() != type)
    fail(Errc::bad_format, "it is not an ONNX model: a field has the wrong type");
  return message;
}

inline std::int64_t read_integer(Reader& message) {
  return expecting(message, WireType::varint).get_int64();
}

inline std::string_view read_text(Reader& message) {
  const protozero::data_view view = expecting(message, WireType::length_delimited).get_view();
  return {view.data(), view.size()};
}

inline Reader read_message(Reader& message) {
  return expecting(message, WireType::length_delimited).get_message();
}

/// Calls `add` for each integer of a repeated field, packed or not.
template <class Add>
void read_integers(Reader& message, Add add) {
  if (message.wire_type() != WireType::length_delimited) {
    add(read_integer(message));
    return;
  }
  for (const std::int64_t value : message.get_packed_int64()) add(value);
}

/// As `read_integers`, for floating point.
template <class Real, class Add>
void read_reals(Reader& message, Add add) {
  if (message.wire_type() == WireType::length_delimited) {
    const std::string_view bytes = read_text(message);
    for (std::size_t at = 0; at + sizeof(Real) <= bytes.size(); at += sizeof(Real)) {
      Real value = 0;
      bytes.copy(reinterpret_cast<char*>(&value), sizeof value, at);
      add(value);
    }
  } else if constexpr (sizeof(Real) == 4) {
    add(expecting(message, WireType::fixed32).get_float());
  } else {
    add(expecting(message, WireType::fixed64).get_double());
  }
}

/// Reads a message whose fields 1 and 2 are strings, such as an entry of a model's metadata.
inline std::pair<std::string, std::string> read_entry(Reader message) {
  std::pair<std::string, std::string> entry;
  while (message.next()) {
    if (message.tag() > 2) {
      message.skip();
      continue;
    }
    std::string& text = message.tag() == 1 ? entry.first : entry.second;
    text = read_text(message);
  }
  return entry;
}

}  // namespace troupe::detail::onnx
