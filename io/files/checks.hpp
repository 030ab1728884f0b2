#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace troupe::detail {

/// CRC-32C (Castagnoli) of `bytes`, continuing from the checksum of what came before them.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before = 0);

// TFRecord files and event files are records: a 64-bit length, its masked checksum, the data, and
// its masked checksum.
inline constexpr std::size_t record_header_size = 12;
inline constexpr std::size_t record_footer_size = 4;
std::uint32_t masked_checksum(std::span<const std::byte> bytes);
/// The length of the data, if `start` has a header that is sound.
std::optional<std::uint64_t> record_length(std::string_view start);
/// The first `count` bytes of `text`, if they and their masked checksum are there and agree.
std::optional<std::string_view> checked_prefix(std::string_view text, std::uint64_t count);

bool is_utf8(std::string_view text);

}  // namespace troupe::detail
