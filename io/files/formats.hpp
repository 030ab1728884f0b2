#pragma once

#include <span>

#include <troupe/file_format.hpp>

#include "io/files/file.hpp"

// The one place that tells file formats apart. It also knows formats that troupe does not read, so
// that a reader can name such a file, and does not call it damaged.
namespace troupe::detail {

/// How many of a file's first bytes the functions below look at.
inline constexpr std::size_t signature_bytes = 512;

/// The formats that `read_dataset` takes, for messages.
inline constexpr std::string_view dataset_formats = "CSV, TSV, .npy, .npz, IDX or TFRecord";

FileFormat detect_format(std::string_view start);
/// Whether `start` has a control character, which text in UTF-8 or in a code page does not have.
bool is_binary(std::string_view start);

/// Returns only if `start` is of the format `wanted`, or of no known format. Throws
/// `Errc::unsupported` for a format that troupe does not read, and `Errc::bad_format` for a format
/// that another of its readers takes, or for what a failed download leaves.
void refuse_other_format(const Path& path, std::string_view start, FileFormat wanted);
/// The same, for the first bytes of the file as it is stored. Nothing is unpacked.
void refuse_other_format(FileSystem& files, const Path& path, FileFormat wanted);
/// Throws those errors for any known format. `wanted` is a phrase such as "a data set".
void refuse_known_format(const Path& path, std::string_view start, std::string_view wanted);

/// Throws `Errc::unsupported` if a zip archive with these members is another program's document.
void refuse_zipped_document(const Path& path, std::span<const std::string> members);

}  // namespace troupe::detail
