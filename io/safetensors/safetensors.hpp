#pragma once

#include <troupe/checkpoint.hpp>

#include "io/files/file.hpp"

namespace troupe::detail {

struct Safetensors {
  NamedTensors tensors;
  Metadata metadata;
};

/// Takes troupe's element types, and a header of up to 100 MB as the format's own reader does.
Safetensors read_safetensors(FileSystem& files, const Path& path);
/// Atomically.
void write_safetensors(FileSystem& files, const Path& path, const Safetensors& contents);

}  // namespace troupe::detail
