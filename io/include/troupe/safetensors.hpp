#pragma once

#include <filesystem>

#include <troupe/checkpoint.hpp>

// Safetensors files of any program. These functions block, so call them from a plain thread.
namespace troupe {

struct Safetensors {
  NamedTensors tensors{};
  Metadata metadata{};  ///< UTF-8, as the tensors' names must be.
};

/// Throws `Errc::not_found`, `Errc::io`, `Errc::unsupported` for a type or a format that troupe
/// does not read, or `Errc::bad_format` for a file that is damaged or has a header of over 100 MB.
Safetensors read_safetensors(const std::filesystem::path& path);
/// After a crash, `path` holds either what it held before or all of `contents`.
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);

}  // namespace troupe
