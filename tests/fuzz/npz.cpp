#include <zlib.h>

#include <troupe/npy.hpp>

#include "tests/fuzz/data_set.hpp"

namespace troupe::fuzz {
namespace {

/// Gives each member that is stored whole the checksum of what it holds now.
std::string with_mended_members(std::string zip) {
  const auto number = [&](std::size_t at, std::size_t width) {
    std::size_t value = 0;
    if (at < zip.size()) zip.copy(reinterpret_cast<char*>(&value), width, at);
    return value;
  };
  constexpr std::size_t entry_size = 46;
  constexpr std::size_t header_size = 30;
  for (std::size_t entry = zip.find("PK\1\2");
       entry != std::string::npos && entry + entry_size <= zip.size();
       entry = zip.find("PK\1\2", entry + entry_size)) {
    const std::size_t header = number(entry + 42, 4);
    const std::size_t data = header + header_size + number(header + 26, 2) + number(header + 28, 2);
    const std::size_t size = number(entry + 20, 4);
    if (number(entry + 10, 2) != 0 || data + size > zip.size()) continue;
    const auto checksum =
        static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(&zip[data]), size));
    for (const std::size_t at : {entry + 16, header + 14})
      zip.replace(at, sizeof checksum, reinterpret_cast<const char*>(&checksum), sizeof checksum);
  }
  return zip;
}

void read_npz_file(std::string_view bytes) {
  const auto path = file_with(with_mended_members(std::string(bytes)));
  allowing_refusal([&] { read_npz(path); });
  check_data_set(path);
}

const Target npz_target("npz", read_npz_file, {"formats/npz/*", "datasets/*.npz"});

}  // namespace
}  // namespace troupe::fuzz
