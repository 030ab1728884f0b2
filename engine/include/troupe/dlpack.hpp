#pragma once

#include <troupe/tensor.hpp>

// Defined in <dlpack/dlpack.h>, the second since DLPack 1.0.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace troupe {

/// Shares a tensor's elements with another library. That library must only read the elements, and
/// must call the result's `deleter` exactly once.
DLManagedTensor* to_dlpack(const Tensor& tensor);
/// The same in the form of DLPack 1.0, whose flags say that the elements are read-only.
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor);

/// Takes ownership of another library's tensor in CPU memory, and calls its `deleter` once troupe
/// no longer reads it. The elements must not change until then. They are shared if they are aligned
/// and in row-major order, and are copied otherwise. If this function throws, the caller still owns
/// `managed`.
Tensor from_dlpack(DLManagedTensor* managed);
/// The same for the versioned form. It throws `Errc::unsupported` unless the major version is 1.
Tensor from_dlpack(DLManagedTensorVersioned* managed);

}  // namespace troupe
