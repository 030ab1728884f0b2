#pragma once

#include "kernels/cuda/check.hpp"

namespace troupe::kernels::cuda {

/// A reference to a GPU's primary context, which the host program's own CUDA code uses too.
class Context {
 public:
  /// Makes the context current on the calling thread while this object lives. It does not use
  /// `cudaSetDevice`, because undoing that would create a context on the thread's default device.
  ///
  /// It also relaxes the thread's capture mode. Otherwise, while any thread of the host program
  /// captures a graph in the default mode, troupe's allocations and waits would fail, and would
  /// spoil that capture.
  class Visit {
   public:
    explicit Visit(const Context& context) noexcept
        : is_pushed_(cuCtxPushCurrent(context.context_) == CUDA_SUCCESS) {
      cuThreadExchangeStreamCaptureMode(&other_mode_);
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      cuThreadExchangeStreamCaptureMode(&other_mode_);
      CUcontext popped = nullptr;
      if (is_pushed_) cuCtxPopCurrent(&popped);
    }

   private:
    bool is_pushed_;  // If the push failed, the calls that follow fail too, and say why.
    CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  explicit Context(int index) {
    TROUPE_CUDA_CALL(cuDeviceGet, &device_, index);
    TROUPE_CUDA_CALL(cuDevicePrimaryCtxRetain, &context_, device_);
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { cuDevicePrimaryCtxRelease(device_); }

  /// As `cuda::own`, for a handle that must be destroyed while this context is current. The context
  /// must outlive the handle.
  template <class Handle, class Create, class Destroy>
  Owned<Handle> own(Create create, Destroy destroy) const {
    const Visit visit(*this);
    return cuda::own<Handle>(create, [this, destroy](Handle handle) {
      const Visit last_visit(*this);
      destroy(handle);
    });
  }

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace troupe::kernels::cuda
