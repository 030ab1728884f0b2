#include "io/safetensors/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

#include "io/arrays/elements.hpp"

// The format: a 64-bit length, a JSON header of that length, and the tensors' bytes with no gaps.
namespace troupe {
namespace detail {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr std::uint64_t largest_header = 100'000'000;
constexpr std::string_view metadata_key = "__metadata__";
// In the order of `FileType`.
constexpr std::array<std::string_view, 12> dtype_names{"F32", "F64",  "I32", "I64", "U8",  "BOOL",
                                                       "F16", "BF16", "I8",  "I16", "U16", "U32"};

struct Entry {
  std::string name;
  FileType type;
  Shape shape;
  std::int64_t begin;
  std::int64_t end;
};

std::vector<std::int64_t> counts(const json& list) {
  std::vector<std::int64_t> result;
  for (const json& item : list.get_ref<const json::array_t&>()) {
    if (!item.is_number_unsigned() || item.get<std::int64_t>() < 0) {
      fail(Errc::bad_format, "a shape or an offset is not a count");
    }
    result.push_back(item.get<std::int64_t>());
  }
  return result;
}

Entry parse_entry(const std::string& name, const json& fields) {
  const auto dtype = fields.at("dtype").get<std::string>();
  const auto* known = std::ranges::find(dtype_names, dtype);
  if (known == dtype_names.end())
    fail(Errc::bad_format, "\"{}\" has the unsupported type {}", name, dtype);
  const auto type = static_cast<FileType>(known - dtype_names.begin());
  const Shape shape(counts(fields.at("shape")));
  const std::vector<std::int64_t> range = counts(fields.at("data_offsets"));
  if (range.size() != 2 || range[1] - range[0] != shape.size() * width_of(type)) {
    fail(Errc::bad_format, "the byte range of \"{}\" does not fit {}{}", name, dtype, shape);
  }
  return {name, type, shape, range[0], range[1]};
}

std::vector<Entry> parse_header(const Path& path, const std::string& text, Metadata& metadata) {
  std::vector<Entry> entries;
  try {
    // The first pass keeps nothing: with a callback, keeping n members takes n squared steps.
    std::ignore = json::parse(text, [](int depth, json::parse_event_t, json&) {
      if (depth > 4) fail(Errc::bad_format, "it is nested too deeply");
      return false;
    });
    const json header = json::parse(text);
    for (const auto& [name, fields] : header.get_ref<const json::object_t&>()) {
      if (name != metadata_key) {
        entries.push_back(parse_entry(name, fields));
      } else if (!fields.is_null()) {
        metadata = fields.get<Metadata>();
      }
    }
  } catch (const json::exception& error) {
    bad_file(path, "its header is damaged: {}", error.what());
  } catch (const Error& error) {
    bad_file(path, "its header is damaged: {}", error.message());
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  return entries;
}

}  // namespace

Safetensors read_safetensors(FileSystem& files, const Path& path) {
  File file = File::open_to_read(files, path);
  const auto read_all = [&](void* data, std::size_t count) {
    if (file.read({static_cast<std::byte*>(data), count}) < count)
      bad_file(path, "it is cut short");
  };
  std::uint64_t header_bytes = 0;
  read_all(&header_bytes, sizeof header_bytes);
  const std::int64_t rest = file.size() - std::int64_t{sizeof header_bytes};
  if (header_bytes > largest_header || std::cmp_greater(header_bytes, rest)) {
    bad_file(path, "a header of {} bytes exceeds the file, or the limit of 100 MB", header_bytes);
  }
  std::string header(header_bytes, '\0');
  read_all(header.data(), header.size());

  Safetensors contents;
  const std::vector<Entry> entries = parse_header(path, header, contents.metadata);
  std::int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end)
      bad_file(path, "\"{}\" overlaps another tensor, or leaves a gap", entry.name);
    end = entry.end;
  }
  if (end != rest - std::ssize(header)) {
    bad_file(path, "it has {} bytes of data, but its header describes {}",
             rest - std::ssize(header), end);
  }
  for (const Entry& entry : entries) {
    const auto fill = [&](std::span<std::byte> bytes) { read_all(bytes.data(), bytes.size()); };
    contents.tensors[entry.name] =
        naming_file(path, [&] { return decode_elements(entry.type, entry.shape, fill); });
  }
  return contents;
}

void write_safetensors(FileSystem& files, const Path& path, const Safetensors& contents) {
  json header = json::object();
  if (!contents.metadata.empty()) header[metadata_key] = contents.metadata;
  std::vector<Bytes> parts(2);
  std::int64_t offset = 0;
  // The widest elements go first, so that every tensor is aligned for readers that map the file.
  for (const std::int64_t width : {8, 4, 1}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (size_of(tensor.dtype()) != width) continue;
      if (name == metadata_key) fail(Errc::invalid_argument, "a tensor cannot be named {}", name);
      const auto dims = tensor.shape().dims();
      header[name] = {{"dtype", dtype_names[static_cast<std::size_t>(tensor.dtype())]},
                      {"shape", std::vector(dims.begin(), dims.end())},
                      {"data_offsets", {offset, offset + tensor.type().bytes()}}};
      offset += tensor.type().bytes();
      parts.push_back(tensor.bytes());
    }
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error&) {
    fail(Errc::invalid_argument, "{}: names and metadata must be UTF-8", path.string());
  }
  text.append((8 - (text.size() % 8)) % 8, ' ');
  const std::uint64_t header_bytes = text.size();
  if (header_bytes > largest_header)
    fail(Errc::invalid_argument, "{}: the header is over 100 MB", path.string());
  parts[0] = std::as_bytes(std::span(&header_bytes, 1));
  parts[1] = bytes_of(text);
  replace_file(files, path, parts);
}

}  // namespace detail

Safetensors read_safetensors(const std::filesystem::path& path) {
  return detail::read_safetensors(detail::real_files(), path);
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& contents) {
  detail::write_safetensors(detail::real_files(), path, contents);
}

}  // namespace troupe
