#pragma once

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// A pool's own handle to a buffer that it lends. The pool leaves the elements alone until no other
/// handle is left, so `is_unshared` does not count this one.
class PooledTensor : public Tensor {
 public:
  /// `made` must be exclusive.
  explicit PooledTensor(Tensor made) noexcept;
  PooledTensor(PooledTensor&&) noexcept = default;
  PooledTensor& operator=(PooledTensor&& other) noexcept {
    std::swap<Tensor>(*this, other);
    return *this;
  }
  ~PooledTensor();
};

}  // namespace troupe::detail
