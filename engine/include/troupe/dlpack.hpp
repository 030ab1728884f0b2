#pragma once

#include <troupe/tensor.hpp>

struct DLManagedTensor;  // Of <dlpack/dlpack.h>.

namespace troupe {

/// Shares the elements with another library, which must only read them, and must call the result's
/// `deleter` once.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// Takes over a tensor in CPU memory, and calls its `deleter` when it has been read for the last
/// time. Until then the elements must not change. They are shared if they are aligned and in
/// row-major order, and are copied otherwise. If it throws, `managed` is still the caller's.
Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace troupe
