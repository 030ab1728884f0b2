#include "io/safetensors/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <boost/algorithm/string/case_conv.hpp>
#include <utility>

#include "io/arrays/elements.hpp"
#include "io/files/formats.hpp"
#include "io/safetensors/header.hpp"

// The format: a 64-bit length, a JSON header of that length, and the tensors' bytes with no gaps.
namespace troupe {
namespace detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr std::uint64_t largest_header = 100'000'000;

/// The format's name for a type is troupe's, in capitals.
std::string format_name(DType dtype) {
  return boost::to_upper_copy(std::string(to_string(dtype)), std::locale::classic());
}

struct Entry {
  std::string name;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  DType type = u8;
  Shape shape;
  std::string unsupported;  ///< Why troupe cannot read it, in which case type and shape are unset.
};

struct SafetensorsHeader {
  std::vector<Entry> entries;  ///< In the order of their bytes.
  Metadata metadata;
};

Entry parse_entry(const std::string& name, const HeaderEntry& fields) {
  const std::string& dtype = *fields.dtype;
  const std::vector<std::int64_t>& dims = *fields.shape;
  const std::vector<std::int64_t>& range = *fields.data_offsets;
  if (range.size() != 2 || range[1] < range[0])
    fail(Errc::bad_format, "\"{}\" has no byte range", name);
  Entry entry{name, range[0], range[1]};
  const auto* known = std::ranges::find(
      dtype_table, dtype, [](const DTypeTraits& row) { return format_name(row.dtype); });
  if (known == dtype_table.end()) {
    entry.unsupported = fmt::format("the type {:.20}", dtype);
  } else if (dims.size() > Shape::max_rank) {
    entry.unsupported = fmt::format("{} dimensions", dims.size());
  } else {
    entry.type = known->dtype;
    entry.shape = Shape(dims);
    if (entry.end - entry.begin != entry.shape.size() * size_of(entry.type))
      fail(Errc::bad_format, "the byte range of \"{}\" does not fit {}{}", name, dtype,
           entry.shape);
  }
  return entry;
}

std::vector<Entry> parse_header(const Path& path, const std::string& text, Metadata& metadata) {
  std::vector<Entry> entries;
  try {
    HeaderJson header = parse_header_json(text);
    for (const auto& [name, fields] : header.entries) entries.push_back(parse_entry(name, fields));
    metadata = std::move(header.metadata);
  } catch (const Error& error) {
    bad_file(path, "its header is damaged: {}", error.message());
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  return entries;
}

void read_exactly(File& file, std::span<std::byte> bytes) {
  if (file.read(bytes) < bytes.size()) bad_file(file.path(), "it is cut short");
}

/// Checks that the tensors fill the rest of the file, whatever their types.
SafetensorsHeader read_header(FileSystem& files, File& file) {
  const Path& path = file.path();
  std::uint64_t header_bytes = 0;
  const std::size_t got = file.read(std::as_writable_bytes(std::span(&header_bytes, 1)));
  const std::int64_t rest = file.size() - std::int64_t{sizeof header_bytes};
  if (header_bytes > largest_header || std::cmp_greater(header_bytes, rest)) {
    refuse_other_format(files, path, FileFormat::safetensors);
    if (got < sizeof header_bytes) bad_file(path, "it is cut short");
    bad_file(path, "a header of {} bytes exceeds the file, or the limit of 100 MB", header_bytes);
  }
  std::string text(header_bytes, '\0');
  read_exactly(file, std::as_writable_bytes(std::span(text)));

  if (!text.starts_with('{')) refuse_other_format(files, path, FileFormat::safetensors);
  SafetensorsHeader header;
  header.entries = parse_header(path, text, header.metadata);
  std::int64_t end = 0;
  for (const Entry& entry : header.entries) {
    if (entry.begin != end)
      bad_file(path, "\"{}\" overlaps another tensor, or leaves a gap", entry.name);
    end = entry.end;
  }
  if (end != rest - std::ssize(text)) {
    bad_file(path, "it has {} bytes of data, but its header describes {}", rest - std::ssize(text),
             end);
  }
  return header;
}

}  // namespace

Metadata read_safetensors_metadata(FileSystem& files, const Path& path) {
  File file = File::open_to_read(files, path);
  return read_header(files, file).metadata;
}

Safetensors read_safetensors(FileSystem& files, const Path& path) {
  File file = File::open_to_read(files, path);
  SafetensorsHeader header = read_header(files, file);
  for (const Entry& entry : header.entries) {
    if (!entry.unsupported.empty()) {
      fail(Errc::unsupported, "{}: the tensor \"{}\" has {}, which is unsupported", path.string(),
           entry.name, entry.unsupported);
    }
  }
  Safetensors contents{.metadata = std::move(header.metadata)};
  for (const Entry& entry : header.entries) {
    const auto fill = [&](std::span<std::byte> bytes) { read_exactly(file, bytes); };
    contents.tensors[entry.name] =
        naming_file(path, [&] { return decode_elements(entry.type, entry.shape, fill); });
  }
  return contents;
}

void write_safetensors(FileSystem& files, const Path& path, const Safetensors& contents) {
  HeaderJson header{.metadata = contents.metadata};
  std::vector<Bytes> parts(2);
  std::int64_t offset = 0;
  // The widest elements go first, so that every tensor is aligned for readers that map the file.
  for (const std::int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (size_of(tensor.dtype()) != width) continue;
      const auto dims = tensor.shape().dims();
      header.entries[name] = {format_name(tensor.dtype()), std::vector(dims.begin(), dims.end()),
                              std::vector{offset, offset + tensor.type().bytes()}};
      offset += tensor.type().bytes();
      parts.push_back(tensor.bytes());
    }
  }
  std::string text;
  try {
    text = format_header_json(header);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", path.string(), error.message());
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
