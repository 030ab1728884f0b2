#pragma once

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// Writable access to tensors, for code that knows nobody else can see them.
struct TensorAccess {
  /// The elements are undefined, and aligned to a cache line.
  static Tensor allocate(const TensorType& type) { return Tensor(type); }
  static Tensor copy_of(const TensorType& type, const void* elements);
  static void* data(const Tensor& tensor) { return tensor.data(); }
  /// Whether this is the only handle to its elements, so that they may be overwritten.
  static bool is_exclusive(const Tensor& tensor) noexcept;
};

}  // namespace troupe::detail
