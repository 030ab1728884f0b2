#pragma once

#include <span>

#include "io/files/file.hpp"

// What a file is, so that a reader that cannot take a sound file names it, and does not call it
// damaged.
namespace troupe::detail {

/// How much of a file's start tells its kind.
inline constexpr std::size_t signature_bytes = 512;

/// The kinds that troupe reads, as messages call them.
namespace file_kind {
inline constexpr std::string_view npy = "a .npy file", zip = "a .npz or zip file",
                                  idx = "an IDX file", tfrecord = "a TFRecord file",
                                  safetensors = "a safetensors file", onnx = "an ONNX model";
}

/// Whether it has a control character, which no text in an encoding of single bytes has.
bool is_binary(std::string_view start);
/// Whether `refuse_other_kind` knows it. Text that could be a table is of no known kind.
bool is_known_kind(std::string_view start);

/// Returns only if `start` is of the kind `wanted`, or of none that is known. Throws
/// `Errc::unsupported` for a format that troupe does not read, and `Errc::bad_format` for one that
/// it reads elsewhere, or for what a failed download leaves.
void refuse_other_kind(const Path& path, std::string_view start, std::string_view wanted);
/// The same for a file's own first bytes, with no unpacking.
void refuse_other_kind(FileSystem& files, const Path& path, std::string_view wanted);

/// Throws `Errc::unsupported` if a zip archive with these members is another program's document.
void refuse_zipped_document(const Path& path, std::span<const std::string> members);

}  // namespace troupe::detail
