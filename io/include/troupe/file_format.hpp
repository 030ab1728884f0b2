#pragma once

#include <cstdint>
#include <filesystem>

namespace troupe {

/// What the first bytes of a file show it to be. Later releases may add formats.
enum class FileFormat : std::uint8_t {
  unknown,  ///< No known signature. A table of text has none, and a damaged file may have none.
  other,    ///< Known, but troupe has no reader for it. Every reader's error names the format.
  npy,
  npz,  ///< Any zip archive.
  idx,
  tfrecord,     ///< Also a TensorBoard event file, which has the same framing.
  safetensors,  ///< Also a checkpoint.
  onnx,
};

/// Reads the start of a file, through gzip or zlib if it is packed, and ignores its name. The rest
/// of the file is not checked. It blocks, so call it from a plain thread.
///
/// Throws `Errc::not_found`, `Errc::io`, or `Errc::bad_format` if the packing is damaged.
FileFormat detect_file_format(const std::filesystem::path& path);

}  // namespace troupe
