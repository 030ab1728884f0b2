#pragma once

#include "kernels/cuda/dnn_library.hpp"
#include "kernels/cuda/library.hpp"

namespace troupe::kernels::cuda {

/// Convolution and pooling, by cuDNN. The `Context` must be current on the calling thread, and this
/// object must outlive the calls that it prepares.
class Dnn {
 public:
  Dnn(const DnnLibrary& library, const Context& context, cudaStream_t stream, bool allow_tf32);
  Dnn(const Dnn&) = delete;
  Dnn& operator=(const Dnn&) = delete;

  void use(cudaStream_t stream);

  // These give null for what cuDNN does not take: f64 with the channels last, an empty tensor, 2^31
  // elements or more, a window that hangs over the padding, a pooling of very many images or with a
  // very large window, or a convolution with no deterministic algorithm.
  std::unique_ptr<Call> prepare(DType dtype, const device::Convolve& convolve) const;
  std::unique_ptr<Call> prepare(DType dtype, const device::Pool& pool) const;

 private:
  struct Convolution;

  void check(cudnnStatus_t status, const char* call) const;
  Owned<cudnnTensorDescriptor_t> describe_images(Index images, Index height, Index width,
                                                 Index channels) const;
  Convolution describe(const device::Convolve& convolve) const;
  /// `rank`, `measure` and `run` are cuDNN's three functions for one pass of a convolution.
  /// `first`, `second` and `out` describe that pass's two inputs and its result.
  template <class Choice, class Rank, class Measure, class Run, class First, class Second,
            class Out>
  std::unique_ptr<Call> choose(Rank rank, Measure measure, Run run, const Convolution& all,
                               First first, Second second, Out out) const;

  DnnLibrary dnn_;
  Owned<cudnnHandle_t> handle_;
  bool allow_tf32_;
};

}  // namespace troupe::kernels::cuda
