#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// How a file stores an element. The first six are in the order of `DType`.
enum class FileType : std::uint8_t {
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
  u32
};

inline FileType file_type_of(DType dtype) { return static_cast<FileType>(dtype); }
/// The narrowest of troupe's types that holds every value.
DType widened(FileType type);
std::int64_t width_of(FileType type);

/// Calls `fill` to write the bytes as the file stores them, and gives a tensor of the widened type.
/// Throws `Errc::bad_format` for a boolean that is neither 0 nor 1.
Tensor decode_elements(FileType type, const Shape& shape,
                       const std::function<void(std::span<std::byte>)>& fill);

}  // namespace troupe::detail
