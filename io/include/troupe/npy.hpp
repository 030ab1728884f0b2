#pragma once

#include <filesystem>

#include <troupe/tensor.hpp>

// NumPy's files. These functions block, so call them from a plain thread. A write is atomic.
//
// Either byte order and either axis order is read. Reading throws `Errc::not_found`, `Errc::io`,
// `Errc::unsupported` for a type or a format that troupe does not read, or `Errc::bad_format` for a
// file that is damaged or is over 16 GiB when unpacked. Writing throws `Errc::unsupported` for
// bf16, which NumPy lacks.
namespace troupe {

/// The file may be gzipped.
Tensor read_npy(const std::filesystem::path& path);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

/// Reads a file of `numpy.savez` or `numpy.savez_compressed`. A gzipped one is unsupported.
NamedTensors read_npz(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace troupe
