#include <troupe/checkpoint.hpp>

#include <charconv>

#include "io/files/checks.hpp"
#include "io/safetensors/checkpoint_series.hpp"
#include "io/safetensors/safetensors.hpp"

// docs/files.md describes the format.
namespace troupe {
namespace {

using namespace detail;

constexpr std::int64_t format_version = 1;
constexpr std::string_view reserved_prefix = "troupe.";
constexpr const char* version_key = "troupe.format";
constexpr const char* step_key = "troupe.step";
constexpr const char* header_checksum_key = "troupe.crc32c";

std::string checksum_key(std::string_view tensor) {
  return fmt::format("troupe.crc32c.{}", tensor);
}
std::string checksum(const Tensor& tensor) { return fmt::format("{:08x}", crc32c(tensor.bytes())); }

std::string header_checksum(const Safetensors& file) {
  std::uint32_t crc = 0;
  const auto add = [&](std::string_view text) {
    crc = crc32c(bytes_of(fmt::format("{}:{}", text.size(), text)), crc);
  };
  for (const auto& [key, value] : file.metadata) {
    if (key == header_checksum_key) continue;
    add(key);
    add(value);
  }
  for (const auto& [name, tensor] : file.tensors) {
    add(name);
    add(to_string(tensor.type()));
  }
  return fmt::format("{:08x}", crc);
}

std::int64_t number(const Path& path, const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) bad_file(path, "it is not a troupe checkpoint: it has no {}", key);
  const std::string& text = found->second;
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0)
    bad_file(path, "its {} is not a count", key);
  return value;
}

/// A later format may have types that troupe lacks. In a known format, such a type is damage.
Safetensors read_known_types(FileSystem& files, const Path& path) {
  try {
    return read_safetensors(files, path);
  } catch (const Error& error) {
    if (error.code() != Errc::unsupported ||
        number(path, read_safetensors_metadata(files, path), version_key) > format_version)
      throw;
    bad_file(path, "its header is damaged: a tensor has a type that no checkpoint has");
  }
}

}  // namespace

void detail::write_checkpoint(FileSystem& files, const Path& path, const Checkpoint& checkpoint) {
  if (checkpoint.step < 0)
    fail(Errc::invalid_argument, "a checkpoint's step cannot be {}", checkpoint.step);
  for (const auto& [key, value] : checkpoint.metadata) {
    if (key.starts_with(reserved_prefix))
      fail(Errc::invalid_argument, "the metadata key \"{}\" is reserved", key);
  }
  Safetensors file{checkpoint.tensors, checkpoint.metadata};
  file.metadata[version_key] = std::to_string(format_version);
  file.metadata[step_key] = std::to_string(checkpoint.step);
  for (const auto& [name, tensor] : file.tensors)
    file.metadata[checksum_key(name)] = checksum(tensor);
  file.metadata[header_checksum_key] = header_checksum(file);
  write_safetensors(files, path, file);
}

Checkpoint detail::read_checkpoint(FileSystem& files, const Path& path) {
  Safetensors file = read_known_types(files, path);
  const std::int64_t version = number(path, file.metadata, version_key);
  // Every version has this checksum, so a damaged version number is not taken for a later version.
  if (const std::string expected = header_checksum(file);
      file.metadata[header_checksum_key] != expected) {
    bad_file(path, "its header does not match its checksum");
  }
  if (version > format_version) {
    fail(Errc::unsupported, "{}: it has format {}, and this troupe reads up to {}. Upgrade troupe",
         path.string(), version, format_version);
  }

  for (const auto& [name, tensor] : file.tensors) {
    if (file.metadata[checksum_key(name)] != checksum(tensor)) {
      bad_file(path, "the tensor \"{}\" does not match its checksum", name);
    }
  }
  const std::int64_t step = number(path, file.metadata, step_key);
  std::erase_if(file.metadata,
                [](const auto& entry) { return entry.first.starts_with(reserved_prefix); });
  return {step, std::move(file.tensors), std::move(file.metadata)};
}

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  detail::write_checkpoint(real_files(), path, checkpoint);
}

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  return detail::read_checkpoint(real_files(), path);
}

}  // namespace troupe
