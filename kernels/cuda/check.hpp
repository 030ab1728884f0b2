#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace troupe::kernels::cuda {

[[noreturn]] inline void refuse(const char* call, const char* reason) {
  // Clears the error, which the host program would otherwise find after its own call.
  cudaGetLastError();
  throw std::runtime_error(std::string(call) + ": " + reason);
}

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) refuse(call, cudaGetErrorString(status));
}

inline void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  cuGetErrorString(status, &reason);
  throw std::runtime_error(std::string(call) + ": " +
                           (reason != nullptr ? reason : "unknown error"));
}

/// Calls a function that returns a status, and throws unless that is success.
#define TROUPE_CUDA_CALL(function, ...) check(function(__VA_ARGS__), #function)

/// Owns one of NVIDIA's handles, all of which are pointers.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// The handle that `create(&handle)` gives.
template <class Handle, class Create, class Destroy>
Owned<Handle> own(Create create, Destroy destroy) {
  Handle handle = nullptr;
  create(&handle);
  return {handle, destroy};
}

}  // namespace troupe::kernels::cuda
