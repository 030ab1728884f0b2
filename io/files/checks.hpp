#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace troupe::detail {

/// CRC-32C (Castagnoli) of `bytes`, continuing from the checksum of what came before them.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before = 0);

bool is_utf8(std::string_view text);

}  // namespace troupe::detail
