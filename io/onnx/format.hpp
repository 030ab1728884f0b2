#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "io/arrays/elements.hpp"

// The numbers of onnx.proto's fields and types.
namespace troupe::detail::onnx {

// clang-format off
namespace model_field {
enum : std::uint8_t { ir_version = 1, producer = 2, producer_version = 3, graph = 7, opset = 8, metadata = 14, function = 25 };
}
namespace graph_field {
enum : std::uint8_t { node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse = 15 };
}
namespace node_field {
enum : std::uint8_t { input = 1, output = 2, name = 3, op = 4, attribute = 5, domain = 7, overload = 8 };
}
namespace function_field {
enum : std::uint8_t { name = 1, input = 4, output = 5, node = 7, opset = 9, domain = 10, defaults = 11, overload = 13 };
}
namespace attribute_field {
enum : std::uint8_t { name = 1, real, integer, text, tensor, graph, reals, integers, texts, type = 20, reference = 21 };
}
namespace tensor_field {
enum : std::uint8_t {
  dims = 1, type = 2, floats = 4, int32s = 5, int64s = 7, name = 8, raw = 9, doubles = 10, external = 13
};
}

/// The names of ONNX's element types, indexed by their numbers.
inline constexpr std::array<std::string_view, 17> type_names{
    "undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
    "float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16"};
// clang-format on

/// ONNX's number for each `FileType` that a model may use, in the order of that enum.
inline constexpr std::array<std::int64_t, 9> type_numbers{1, 11, 6, 7, 2, 9, 10, 16, 3};

inline std::optional<FileType> file_type_numbered(std::int64_t number) {
  const auto* found = std::ranges::find(type_numbers, number);
  if (found == type_numbers.end()) return std::nullopt;
  return static_cast<FileType>(found - type_numbers.begin());
}

/// The type in which troupe computes for one of ONNX's type numbers. int8 has none, because a wider
/// type would not wrap around as int8 does.
inline std::optional<DType> dtype_numbered(std::int64_t number) {
  const std::optional<FileType> type = file_type_numbered(number);
  return type && type != FileType::i8 ? std::optional(widened(*type)) : std::nullopt;
}

inline std::string type_name(std::int64_t number) {
  const bool is_named = number >= 0 && number < std::ssize(type_names);
  return is_named ? std::string(type_names.at(number)) : "type " + std::to_string(number);
}

}  // namespace troupe::detail::onnx
