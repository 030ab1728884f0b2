#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <troupe/half.hpp>

namespace troupe {

/// The type of a tensor's elements. Ops never convert between types on their own: use `cast`.
/// Later releases may add types.
enum class DType : std::uint8_t {
  f32,
  f64,
  i32,
  i64,
  u8,
  boolean,
  f16,
  bf16,
  i8,
  i16,
  u16,
  u32,
  u64
};

inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType f32 = DType::f32;
inline constexpr DType f64 = DType::f64;
inline constexpr DType i8 = DType::i8;
inline constexpr DType i16 = DType::i16;
inline constexpr DType i32 = DType::i32;
inline constexpr DType i64 = DType::i64;
inline constexpr DType u8 = DType::u8;
inline constexpr DType u16 = DType::u16;
inline constexpr DType u32 = DType::u32;
inline constexpr DType u64 = DType::u64;
inline constexpr DType boolean = DType::boolean;

/// What is known about one element type.
struct DTypeTraits {
  enum class Kind : std::uint8_t { floating, signed_integer, unsigned_integer, logical };

  DType dtype;
  std::string_view name;
  Kind kind;
  std::int64_t bytes;
};

/// A row for each element type.
inline constexpr auto dtype_table = std::to_array<DTypeTraits>({
    {f32, "f32", DTypeTraits::Kind::floating, 4},
    {f64, "f64", DTypeTraits::Kind::floating, 8},
    {i32, "i32", DTypeTraits::Kind::signed_integer, 4},
    {i64, "i64", DTypeTraits::Kind::signed_integer, 8},
    {u8, "u8", DTypeTraits::Kind::unsigned_integer, 1},
    {boolean, "bool", DTypeTraits::Kind::logical, 1},
    {f16, "f16", DTypeTraits::Kind::floating, 2},
    {bf16, "bf16", DTypeTraits::Kind::floating, 2},
    {i8, "i8", DTypeTraits::Kind::signed_integer, 1},
    {i16, "i16", DTypeTraits::Kind::signed_integer, 2},
    {u16, "u16", DTypeTraits::Kind::unsigned_integer, 2},
    {u32, "u32", DTypeTraits::Kind::unsigned_integer, 4},
    {u64, "u64", DTypeTraits::Kind::unsigned_integer, 8},
});

constexpr const DTypeTraits& traits_of(DType dtype) {
  return dtype_table[static_cast<std::size_t>(dtype)];
}

/// The bytes in one element.
constexpr std::int64_t size_of(DType dtype) { return traits_of(dtype).bytes; }
/// The type's name, such as "f32". The name of `boolean` is "bool".
constexpr std::string_view to_string(DType dtype) { return traits_of(dtype).name; }

constexpr bool is_floating(DType dtype) {
  return traits_of(dtype).kind == DTypeTraits::Kind::floating;
}
/// Whether it is f16 or bf16.
constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }
/// False for `boolean`.
constexpr bool is_integer(DType dtype) { return !is_floating(dtype) && dtype != boolean; }
/// False for `boolean`.
constexpr bool is_unsigned(DType dtype) {
  return traits_of(dtype).kind == DTypeTraits::Kind::unsigned_integer;
}

/// Calls `visitor` with a zero of the C++ type that `dtype` stands for. Later releases may add
/// element types, and the visitor is then compiled for those too.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case f16: return visitor(Float16{});
    case bf16: return visitor(BFloat16{});
    case f32: return visitor(0.F);
    case f64: return visitor(0.0);
    case i8: return visitor(std::int8_t{0});
    case i16: return visitor(std::int16_t{0});
    case i32: return visitor(std::int32_t{0});
    case i64: return visitor(std::int64_t{0});
    case u8: return visitor(std::uint8_t{0});
    case u16: return visitor(std::uint16_t{0});
    case u32: return visitor(std::uint32_t{0});
    case u64: return visitor(std::uint64_t{0});
    case boolean: break;
  }
  return visitor(false);
}

namespace detail {

/// The row of `dtype_table` for `T`, or the number of rows if it has none.
template <class T>
inline constexpr std::size_t dtype_row = [] {
  const auto is_t = []<class U>(U) { return std::same_as<T, U>; };
  std::size_t row = 0;
  while (row < dtype_table.size() && !visit_dtype(dtype_table[row].dtype, is_t)) ++row;
  return row;
}();

}  // namespace detail

/// A C++ type that a tensor can hold.
template <class T>
concept Element = (detail::dtype_row<T> < dtype_table.size());

/// The `DType` that stands for `T`.
template <Element T>
inline constexpr DType dtype_of = dtype_table[detail::dtype_row<T>].dtype;

}  // namespace troupe
