#pragma once

#include <cudnn.h>
#include <dlfcn.h>

#include <optional>
#include <string>

namespace troupe::kernels::cuda {

/// The functions of cuDNN, loaded at run time. cuDNN is not part of the CUDA toolkit, so the module
/// must work without it.
class DnnLibrary {
 public:
  /// Gives nothing if the library or one of its functions is missing. It is never unloaded.
  static std::optional<DnnLibrary> load() {
    const std::string name = "libcudnn.so." + std::to_string(CUDNN_MAJOR);
    void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return std::nullopt;
    const DnnLibrary functions(library);
    return functions.is_whole_ ? std::optional(functions) : std::nullopt;
  }

 private:
  explicit DnnLibrary(void* library) : library_(library) {}

  template <class Function>
  Function* find(const char* name) {
    void* symbol = ::dlsym(library_, name);
    is_whole_ = is_whole_ && symbol != nullptr;
    return reinterpret_cast<Function*>(symbol);
  }

  void* library_;
  bool is_whole_ = true;

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define TROUPE_DNN_FUNCTION(name) decltype(::name)* name = find<decltype(::name)>(#name)
  TROUPE_DNN_FUNCTION(cudnnGetErrorString);
  TROUPE_DNN_FUNCTION(cudnnCreate);
  TROUPE_DNN_FUNCTION(cudnnDestroy);
  TROUPE_DNN_FUNCTION(cudnnSetStream);
  TROUPE_DNN_FUNCTION(cudnnCreateTensorDescriptor);
  TROUPE_DNN_FUNCTION(cudnnSetTensor4dDescriptor);
  TROUPE_DNN_FUNCTION(cudnnDestroyTensorDescriptor);
  TROUPE_DNN_FUNCTION(cudnnCreateFilterDescriptor);
  TROUPE_DNN_FUNCTION(cudnnSetFilter4dDescriptor);
  TROUPE_DNN_FUNCTION(cudnnDestroyFilterDescriptor);
  TROUPE_DNN_FUNCTION(cudnnCreateConvolutionDescriptor);
  TROUPE_DNN_FUNCTION(cudnnSetConvolution2dDescriptor);
  TROUPE_DNN_FUNCTION(cudnnSetConvolutionGroupCount);
  TROUPE_DNN_FUNCTION(cudnnSetConvolutionMathType);
  TROUPE_DNN_FUNCTION(cudnnDestroyConvolutionDescriptor);
  TROUPE_DNN_FUNCTION(cudnnGetConvolutionForwardAlgorithm_v7);
  TROUPE_DNN_FUNCTION(cudnnGetConvolutionForwardWorkspaceSize);
  TROUPE_DNN_FUNCTION(cudnnConvolutionForward);
  TROUPE_DNN_FUNCTION(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  TROUPE_DNN_FUNCTION(cudnnGetConvolutionBackwardDataWorkspaceSize);
  TROUPE_DNN_FUNCTION(cudnnConvolutionBackwardData);
  TROUPE_DNN_FUNCTION(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  TROUPE_DNN_FUNCTION(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  TROUPE_DNN_FUNCTION(cudnnConvolutionBackwardFilter);
  TROUPE_DNN_FUNCTION(cudnnCreatePoolingDescriptor);
  TROUPE_DNN_FUNCTION(cudnnSetPooling2dDescriptor);
  TROUPE_DNN_FUNCTION(cudnnDestroyPoolingDescriptor);
  TROUPE_DNN_FUNCTION(cudnnPoolingForward);
  TROUPE_DNN_FUNCTION(cudnnPoolingBackward);
#undef TROUPE_DNN_FUNCTION
};

}  // namespace troupe::kernels::cuda
