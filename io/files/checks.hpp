#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace troupe::detail {

/// CRC-32C (Castagnoli) of `bytes`, continuing from the checksum of what came before them.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before = 0);

// TFRecord files and event files are sequences of records. A record is a 64-bit length, the masked
// checksum of that length, the data, and the masked checksum of the data.
inline constexpr std::size_t record_header_size = 12;
inline constexpr std::size_t record_footer_size = 4;
std::uint32_t masked_checksum(std::span<const std::byte> bytes);
/// The length of the data, if `start` begins with a record header whose checksum is right.
std::optional<std::uint64_t> record_length(std::string_view start);
/// The first `count` bytes of `text`, if their masked checksum follows them and is right.
std::optional<std::string_view> checked_prefix(std::string_view text, std::uint64_t count);

bool is_utf8(std::string_view text);

}  // namespace troupe::detail
