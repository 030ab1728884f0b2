#pragma once

#include <troupe/tensor.hpp>

struct DLManagedTensor;  // Defined in <dlpack/dlpack.h>.

namespace troupe {

/// Shares a tensor's elements with another library. That library must only read the elements, and
/// must call the result's `deleter` exactly once.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// Takes ownership of another library's tensor in CPU memory, and calls its `deleter` once troupe
/// no longer reads it. The elements must not change until then. They are shared if they are aligned
/// and in row-major order, and are copied otherwise. If this function throws, the caller still owns
/// `managed`.
Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace troupe
