#pragma once

#include <functional>
#include <string>

#include <troupe/tensor.hpp>

namespace troupe::detail {

inline constexpr std::int64_t largest_array_bytes = std::int64_t{16} << 30;

/// Fills its buffer, or as much of it as is left, and says how much.
using ByteSource = std::function<std::size_t(std::span<std::byte>)>;

/// Reads `source`, which has at most `size_bound` bytes, to its end. Errors name no file.
Tensor parse_npy(const ByteSource& source, std::int64_t size_bound);
/// All that comes before the elements.
std::string npy_header(const TensorType& type);

}  // namespace troupe::detail
