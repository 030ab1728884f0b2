#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

// Debian 12 has DLPack 0.6, which lacks the versioned form. This is its layout in version 1.
#ifndef DLPACK_MAJOR_VERSION
struct DLPackVersion {
  std::uint32_t major;
  std::uint32_t minor;
};

struct DLManagedTensorVersioned {
  DLPackVersion version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif
