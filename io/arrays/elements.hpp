#pragma once

#include <functional>
#include <span>

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// Calls `fill` to write the bytes of a new tensor, as a file stores them.
/// Throws `Errc::bad_format` for a boolean that is neither 0 nor 1.
Tensor decode_elements(DType type, const Shape& shape,
                       const std::function<void(std::span<std::byte>)>& fill);

}  // namespace troupe::detail
