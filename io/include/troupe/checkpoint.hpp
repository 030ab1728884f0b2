#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include <troupe/tensor.hpp>

namespace troupe {

/// Text that a file keeps beside its tensors.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// The state of a job at one instant. On disk it is a safetensors file with checksums.
struct Checkpoint {
  std::int64_t step = 0;  ///< Not negative.
  NamedTensors tensors{};
  Metadata metadata{};  ///< UTF-8. Keys that start with "troupe." are reserved.
};

// These functions block. From a worker, use a `CheckpointDirectory`.

/// After a crash, `path` holds either what it held before or the whole checkpoint.
void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);

/// Throws `Errc::bad_format` if the file is damaged, and `Errc::unsupported` if it is of a
/// later version of the format.
Checkpoint read_checkpoint(const std::filesystem::path& path);

}  // namespace troupe
