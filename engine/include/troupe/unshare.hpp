#pragma once

#include <cstddef>
#include <span>

#include <troupe/tensor.hpp>

namespace troupe {

/// Whether `tensor` alone can read its elements: they are not borrowed, no other tensor shares
/// them, and they are not a part of a larger tensor's.
bool is_unshared(const Tensor& tensor) noexcept;

/// Replaces `tensor` with a copy unless it `is_unshared`, and returns its elements. They may be
/// changed for as long as `tensor` lives and is not copied.
std::span<std::byte> unshare(Tensor& tensor);

}  // namespace troupe
