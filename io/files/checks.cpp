#include "io/files/checks.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <boost/locale/utf.hpp>
#include <cstring>

namespace troupe::detail {

std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before) {
  constexpr std::size_t longest = 1U << 30U;  // ISA-L takes an int, and inverts nothing itself.
  std::uint32_t crc = ~before;
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), longest);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    crc = crc32_iscsi(data, static_cast<int>(count), crc);
    bytes = bytes.subspan(count);
  }
  return ~crc;
}

std::uint32_t masked_checksum(std::span<const std::byte> bytes) {
  return std::rotr(crc32c(bytes), 15) + 0xA282EAD8U;
}

std::optional<std::string_view> checked_prefix(std::string_view text, std::uint64_t count) {
  std::uint32_t checksum = 0;
  if (text.size() < sizeof checksum || count > text.size() - sizeof checksum) return std::nullopt;
  std::memcpy(&checksum, text.data() + count, sizeof checksum);
  text = text.substr(0, count);
  if (checksum != masked_checksum(std::as_bytes(std::span(text)))) return std::nullopt;
  return text;
}

std::optional<std::uint64_t> record_length(std::string_view start) {
  std::uint64_t length = 0;
  if (!checked_prefix(start, sizeof length)) return std::nullopt;
  std::memcpy(&length, start.data(), sizeof length);
  return length;
}

bool is_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (const auto* at = text.begin(); at != text.end();) {
    const utf::code_point point = utf::utf_traits<char>::decode(at, text.end());
    if (point == utf::illegal || point == utf::incomplete) return false;
  }
  return true;
}

}  // namespace troupe::detail
