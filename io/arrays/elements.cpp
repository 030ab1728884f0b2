#include "io/arrays/elements.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

float from_half(std::uint16_t bits) {
  const std::uint32_t exponent = (bits >> 10U) & 0x1FU;
  const std::uint32_t fraction = bits & 0x3FFU;
  const std::uint32_t rebiased = exponent == 0x1F ? 0xFF : exponent + 112;
  const float size = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                   : std::bit_cast<float>((rebiased << 23U) | (fraction << 13U));
  return (bits & 0x8000U) != 0 ? -size : size;
}

float from_brain_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

template <class Narrow, class Wide, class Convert = std::identity>
Tensor widen(const Tensor& raw, const Shape& shape, Convert convert = {}) {
  const auto* narrow = static_cast<const Narrow*>(mutable_data(raw));
  return Tensor::generate<Wide>(
      shape, [&](auto out) { std::transform(narrow, narrow + out.size(), out.begin(), convert); });
}

}  // namespace

DType widened(FileType type) {
  constexpr std::array dtypes{f32, f64, i32, i64, u8, boolean, f32, f32, i32, i32, i32, i64};
  return dtypes.at(static_cast<std::size_t>(type));
}

std::int64_t width_of(FileType type) {
  constexpr std::array widths{4, 8, 4, 8, 1, 1, 2, 2, 1, 2, 2, 4};
  return widths.at(static_cast<std::size_t>(type));
}

Tensor decode_elements(FileType type, const Shape& shape,
                       const std::function<void(std::span<std::byte>)>& fill) {
  const bool is_ours = type <= FileType::boolean;
  Tensor raw = allocate_tensor(is_ours ? TensorType{widened(type), shape}
                                       : TensorType{u8, {shape.size() * width_of(type)}});
  fill({static_cast<std::byte*>(mutable_data(raw)), raw.bytes().size()});
  switch (type) {
    case FileType::f16: return widen<std::uint16_t, float>(raw, shape, from_half);
    case FileType::bf16: return widen<std::uint16_t, float>(raw, shape, from_brain_float);
    case FileType::i8: return widen<std::int8_t, std::int32_t>(raw, shape);
    case FileType::i16: return widen<std::int16_t, std::int32_t>(raw, shape);
    case FileType::u16: return widen<std::uint16_t, std::int32_t>(raw, shape);
    case FileType::u32: return widen<std::uint32_t, std::int64_t>(raw, shape);
    default: break;
  }
  if (type == FileType::boolean &&
      std::ranges::any_of(raw.bytes(), [](std::byte byte) { return byte > std::byte{1}; })) {
    fail(Errc::bad_format, "a boolean is neither 0 nor 1");
  }
  return raw;
}

}  // namespace troupe::detail
