#pragma once

#include <functional>

#include "kernels/cuda/context.hpp"
#include "kernels/device/backend.hpp"

namespace troupe::kernels::cuda {

/// A call of cuBLAS or cuDNN, on the stream that the library was last given.
struct Call final : device::LibraryCall {
  using Function = std::function<void(const device::Arguments&, void* workspace)>;

  explicit Call(Function function, Index bytes = 0) : run(std::move(function)) {
    workspace_bytes = bytes;
  }

  Function run;
};

/// The `alpha` of 1 and `beta` of 0 that make a library's `alpha * result + beta * old` just the
/// result. The library reads them from host memory during the call, in the type that it computes
/// in.
struct Factors {
  explicit Factors(DType dtype)
      : one(dtype == f32 ? static_cast<const void*>(&constant<float, 1>) : &constant<double, 1>),
        zero(dtype == f32 ? static_cast<const void*>(&constant<float, 0>) : &constant<double, 0>) {}

  template <class T, int Value>
  static constexpr T constant = Value;

  const void* one;
  const void* zero;
};

}  // namespace troupe::kernels::cuda
