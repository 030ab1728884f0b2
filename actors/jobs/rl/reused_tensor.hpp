#pragma once

#include <span>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

/// A small tensor that is written anew in each step. It keeps its memory unless somebody still
/// holds the old contents, since allocating costs as much as a step of a simple environment.
class ReusedTensor {
 public:
  explicit ReusedTensor(const TensorType& type) : type_(type), bytes_(type.bytes()) {}

  /// The elements, all of which must be written before the next call of `get`.
  template <class T>
  std::span<T> rewrite() {
    if (!tensor_ || !is_exclusive(tensor_)) tensor_ = allocate_tensor(type_);
    return {static_cast<T*>(mutable_data(tensor_)), bytes_ / sizeof(T)};
  }
  const Tensor& get() const { return tensor_; }

 private:
  TensorType type_;
  std::size_t bytes_;
  Tensor tensor_;
};

}  // namespace troupe::detail
