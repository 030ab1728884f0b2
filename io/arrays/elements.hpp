#pragma once

#include <functional>
#include <span>

#include <troupe/tensor.hpp>

namespace troupe::detail {

class Ledger;

/// Calls `fill` to write the bytes of a new tensor, as a file stores them.
/// Throws `Errc::bad_format` for a boolean that is neither 0 nor 1. If there is a `ledger`, the
/// tensor is first charged to it, as weights.
Tensor decode_elements(DType type, const Shape& shape,
                       const std::function<void(std::span<std::byte>)>& fill,
                       Ledger* ledger = nullptr);

}  // namespace troupe::detail
