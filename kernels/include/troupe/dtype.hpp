#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace troupe {

/// The type of a tensor's elements. Ops never convert between types on their own: use `cast`.
/// Later releases may add types.
enum class DType : std::uint8_t { f32, f64, i32, i64, u8, boolean };

// Short names. `using enum` would put each later type in every user's scope too.
inline constexpr DType f32 = DType::f32;
inline constexpr DType f64 = DType::f64;
inline constexpr DType i32 = DType::i32;
inline constexpr DType i64 = DType::i64;
inline constexpr DType u8 = DType::u8;
inline constexpr DType boolean = DType::boolean;

/// A C++ type that a tensor can hold.
template <class T>
concept Element =
    std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int32_t> ||
    std::same_as<T, std::int64_t> || std::same_as<T, std::uint8_t> || std::same_as<T, bool>;

/// The `DType` that stands for `T`.
template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? f32
                                  : std::same_as<T, double>       ? f64
                                  : std::same_as<T, std::int32_t> ? i32
                                  : std::same_as<T, std::int64_t> ? i64
                                  : std::same_as<T, std::uint8_t> ? u8
                                                                  : boolean;

/// Calls `visitor` with a zero of the C++ type that `dtype` stands for. Later releases may add
/// element types, and the visitor is then compiled for those too.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case f32: return visitor(0.F);
    case f64: return visitor(0.0);
    case i32: return visitor(std::int32_t{0});
    case i64: return visitor(std::int64_t{0});
    case u8: return visitor(std::uint8_t{0});
    case boolean: break;
  }
  return visitor(false);
}

/// The bytes in one element.
constexpr std::int64_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto zero) { return std::int64_t{sizeof zero}; });
}

constexpr bool is_floating(DType dtype) { return dtype == f32 || dtype == f64; }

/// The type's name, such as "f32". The name of `boolean` is "bool".
constexpr std::string_view to_string(DType dtype) {
  switch (dtype) {
    case f32: return "f32";
    case f64: return "f64";
    case i32: return "i32";
    case i64: return "i64";
    case u8: return "u8";
    case boolean: break;
  }
  return "bool";
}

}  // namespace troupe
