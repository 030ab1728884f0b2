#pragma once

#include <cublas_v2.h>

#include "kernels/cuda/library.hpp"

namespace troupe::kernels::cuda {

/// Matrix products, by cuBLAS. The `Context` must be current on the calling thread, and this object
/// must outlive the calls that it prepares.
class Blas {
 public:
  Blas(const Context& context, cudaStream_t stream, bool allow_tf32);

  void use(cudaStream_t stream);
  /// `dtype` must be floating point. Gives null for a depth of 0, since cuBLAS needs leading
  /// dimensions of at least 1.
  std::unique_ptr<Call> prepare(DType dtype, const device::Multiply& product) const;

 private:
  Owned<void*> workspace_;
  Owned<cublasHandle_t> handle_;
  bool allow_tf32_;
};

}  // namespace troupe::kernels::cuda
