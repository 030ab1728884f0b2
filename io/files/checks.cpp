#include "io/files/checks.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <boost/locale/utf.hpp>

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

bool is_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (const auto* at = text.begin(); at != text.end();) {
    const utf::code_point point = utf::utf_traits<char>::decode(at, text.end());
    if (point == utf::illegal || point == utf::incomplete) return false;
  }
  return true;
}

}  // namespace troupe::detail
