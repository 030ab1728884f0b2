#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <troupe/shape.hpp>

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
  dims = 1, type = 2, floats = 4, int32s = 5, int64s = 7, name = 8, raw = 9, doubles = 10,
  uint64s = 11, external = 13
};
}

/// The names of ONNX's element types, indexed by their numbers.
inline constexpr std::array<std::string_view, 29> type_names{
    "undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
    "float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn",
    "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0",
    "uint2", "int2", "float6e2m3", "float6e3m2"};
// clang-format on

/// ONNX's number for an element type.
constexpr std::int64_t type_number(DType dtype) {
  switch (dtype) {
    case f32: return 1;
    case u8: return 2;
    case i8: return 3;
    case u16: return 4;
    case i16: return 5;
    case i32: return 6;
    case i64: return 7;
    case boolean: return 9;
    case f16: return 10;
    case f64: return 11;
    case u32: return 12;
    case u64: return 13;
    case bf16: break;
  }
  return 16;
}

/// The element type for one of ONNX's type numbers, if troupe has it.
constexpr std::optional<DType> dtype_numbered(std::int64_t number) {
  for (const DTypeTraits& row : dtype_table) {
    if (type_number(row.dtype) == number) return row.dtype;
  }
  return std::nullopt;
}

inline constexpr std::int64_t string_type = 8;
/// How a tensor of elements narrower than a byte is stored: in order, from the lowest bits up.
struct Packing {
  int bits;
  DType dtype;  ///< Of the elements once they are unpacked.
  Shape shape{};
};

/// For the type numbers of uint4, int4, uint2 and int2.
inline std::optional<Packing> packing_numbered(std::int64_t number) {
  if (number == 21 || number == 22) return Packing{4, number == 21 ? u8 : i8};
  if (number == 25 || number == 26) return Packing{2, number == 25 ? u8 : i8};
  return std::nullopt;
}

inline std::string type_name(std::int64_t number) {
  const bool is_named = number >= 0 && number < std::ssize(type_names);
  return is_named ? std::string(type_names.at(number)) : "type " + std::to_string(number);
}

}  // namespace troupe::detail::onnx
