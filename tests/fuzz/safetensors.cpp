#include <fmt/core.h>

#include <troupe/safetensors.hpp>

#include "io/files/checks.hpp"
#include "io/files/file.hpp"
#include "tests/fuzz/target.hpp"

namespace troupe::fuzz {
namespace {

/// If the header's length is odd, it is taken to end at the last "}}". So it can grow and shrink.
std::string with_mended_length(std::string bytes) {
  constexpr std::size_t start = sizeof(std::uint64_t);
  const std::size_t end = bytes.rfind("}}");
  if (end == std::string::npos || end < start || bytes[0] % 2 == 0) return bytes;
  const std::uint64_t length = std::min(bytes.find_first_not_of("} ", end), bytes.size()) - start;
  return bytes.replace(0, start, reinterpret_cast<const char*>(&length), start);
}

/// As docs/files.md describes it.
std::string checksum_of_header(const Safetensors& file) {
  std::string texts;
  const auto add = [&](const std::string& text) {
    texts += fmt::format("{}:{}", text.size(), text);
  };
  for (const auto& [key, value] : file.metadata) {
    if (key == "troupe.crc32c") continue;
    add(key);
    add(value);
  }
  for (const auto& [name, tensor] : file.tensors) {
    add(name);
    add(to_string(tensor.type()));
  }
  return fmt::format("{:08x}", detail::crc32c(detail::bytes_of(texts)));
}

void read_tensors(std::string_view bytes) {
  const auto path = file_with(with_mended_length(std::string(bytes)));
  Safetensors file = read_safetensors(path);
  if (!file.metadata.contains("troupe.format")) return;
  // Those that are missing stay so.
  for (const auto& [name, tensor] : file.tensors) {
    if (const auto sum = file.metadata.find("troupe.crc32c." + name); sum != file.metadata.end())
      sum->second = fmt::format("{:08x}", detail::crc32c(tensor.bytes()));
  }
  if (const auto sum = file.metadata.find("troupe.crc32c"); sum != file.metadata.end())
    sum->second = checksum_of_header(file);
  write_safetensors(path, file);
  const Checkpoint checkpoint = read_checkpoint(path);
  check(checkpoint.step >= 0, "a checkpoint's step is one that could be written");
  check(checkpoint.tensors.size() == file.tensors.size(), "every tensor is read back");
}

const Target safetensors_target("safetensors", read_tensors,
                                {"formats/safetensors/*", "*-v*.safetensors"});

}  // namespace
}  // namespace troupe::fuzz
