#pragma once

#include <filesystem>

#include <troupe/tensor.hpp>

namespace troupe {

/// Reads an array in the IDX format of MNIST, gzipped or not. It blocks, so call it from a plain
/// thread.
///
/// Throws `Errc::not_found`, `Errc::io`, `Errc::unsupported` for a format that troupe does not
/// read, or `Errc::bad_format` for a file that is damaged, cut short, longer than its header says,
/// or over 16 GiB when unpacked.
Tensor read_idx(const std::filesystem::path& path);

}  // namespace troupe
