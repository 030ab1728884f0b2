#include "io/files/formats.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "io/files/checks.hpp"
#include "io/files/zip.hpp"

namespace troupe::detail {
namespace {

using namespace std::string_view_literals;

/// What a message says about a format.
struct FormatInfo {
  std::string_view name;
  std::string_view advice;
  Errc code = Errc::unsupported;
  FileFormat format = FileFormat::other;
};

/// A format that troupe has a reader for.
constexpr FormatInfo readable(FileFormat format) {
  const auto called = [&](std::string_view name) {
    return FormatInfo{name, "", Errc::bad_format, format};
  };
  switch (format) {
    case FileFormat::npy: return called("a .npy file");
    case FileFormat::npz: return called("a .npz or zip file");
    case FileFormat::idx: return called("an IDX file");
    case FileFormat::tfrecord: return called("a TFRecord file");
    case FileFormat::safetensors: return called("a safetensors file");
    case FileFormat::onnx: return called("an ONNX model");
    case FileFormat::unknown:
    case FileFormat::other: break;
  }
  return {};
}

struct FormatSignature {
  std::string_view bytes;
  FormatInfo info;
  std::size_t offset = 0;
};

constexpr std::string_view save_table = "Save it as CSV";
constexpr std::string_view save_data = "Save it as CSV or .npz";
constexpr std::string_view save_either = "Save its data as CSV or .npz, or its model as ONNX";
constexpr std::string_view export_model = "Export the model to ONNX";
constexpr std::string_view save_pixels = "Save its pixels as .npy or .npz";
constexpr std::string_view unpack_first = "Unpack it first";

constexpr FormatInfo python_pickle{"a Python pickle", save_either};
constexpr FormatInfo pytorch_file{"a PyTorch file",
                                  "Export the model to ONNX, or save its tensors as safetensors"};
constexpr FormatInfo web_page{"a web page", "Did a download fail?", Errc::bad_format};

// These signatures count only in a file that is binary, since a table's first column may be called
// PAR1.
constexpr auto binary_signatures = std::to_array<FormatSignature>({
    {"\x93NUMPY", readable(FileFormat::npy)},
    {"PK\3\4", readable(FileFormat::npz)},
    {"PK\5\6", readable(FileFormat::npz)},  // An empty archive.
    {"PAR1", {"a Parquet file", save_data}},
    {"ARROW1", {"an Arrow or Feather file", save_data}},
    {"FEA1", {"a Feather file", save_data}},
    {"\xFF\xFF\xFF\xFF", {"an Arrow stream", save_data}},
    {"ORC", {"an ORC file", save_data}},
    {"Obj\1", {"an Avro file", save_data}},
    {"SQLite format 3\0"sv, {"an SQLite database", save_table}},
    {"\xD0\xCF\x11\xE0", {"an Office document, such as an .xls spreadsheet", save_table}},
    {"MATLAB ", {"a MATLAB file", save_data}},
    {"CDF", {"a NetCDF file", save_data}},
    {"RDX", {"an R data file", save_table}},
    {"X\n\0\0\0"sv, {"an R data file", save_table}},
    {"$FL", {"an SPSS file", save_table}},
    {"<stata_dta>", {"a Stata file", save_table}},
    {"\x89HDF", {"an HDF5 file", save_either}},
    {"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", pytorch_file},  // Before version 1.6.
    {"GGUF", {"a GGUF model", export_model}},
    {"TFL3", {"a TensorFlow Lite model", export_model}, 4},
    {"ORTM", {"a model in ONNX Runtime's own format", export_model}, 4},
    {"\x08\x01\x12", {"a TensorFlow SavedModel", export_model}},
    {"\x1F\x8B\x08", {"a gzip file", "Only data is read through gzip, and only once. Unpack it"}},
    {"BZh", {"a bzip2 file", unpack_first}},
    {"\3757zXZ", {"an xz file", unpack_first}},
    {"\x28\xB5\x2F\xFD", {"a zstd file", unpack_first}},
    {"\x04\x22\x4D\x18", {"an LZ4 file", unpack_first}},
    {"\x1F\x9D\x90", {"a .Z file", unpack_first}},
    {"7z\xBC\xAF\x27\x1C", {"a 7z archive", unpack_first}},
    {"Rar!\x1A\x07", {"a RAR archive", unpack_first}},
    {"PK\7\x08", {"a part of a split zip archive", unpack_first}},
    {"ustar", {"a tar archive", unpack_first}, 257},
    {"\x89PNG", {"a PNG image", save_pixels}},
    {"\xFF\xD8\xFF", {"a JPEG image", save_pixels}},
    {"GIF8", {"a GIF image", save_pixels}},
    {"II*\0"sv, {"a TIFF image", save_pixels}},
    {"MM\0*"sv, {"a TIFF image", save_pixels}},
    {"WEBP", {"a WebP image", save_pixels}, 8},
    {"WAVE", {"a WAV recording", save_data}, 8},
    {"ftyp", {"an MP4 or HEIF file", save_pixels}, 4},
});

constexpr auto text_signatures = std::to_array<FormatSignature>({
    {"%PDF-", {"a PDF document", save_table}},
    {"<?xml", {"an XML file", save_table}},
    {"(dp0\n", python_pickle},
    {"(lp0\n", python_pickle},
    {"<!DOCTYPE", web_page},
    {"<!doctype", web_page},
    {"<html", web_page},
    {"version https://git-lfs", {"a Git LFS pointer", "Run git lfs pull", Errc::bad_format}},
});

std::optional<FormatInfo> match_signature(std::span<const FormatSignature> all,
                                          std::string_view start) {
  for (const auto& [bytes, info, offset] : all) {
    if (start.size() > offset && start.substr(offset).starts_with(bytes)) return info;
  }
  return std::nullopt;
}

/// Whether the first two bytes are `first` and one from `least` to `most`, and a third follows.
bool starts_in_range(std::string_view start, char first, char least, char most) {
  return start.size() > 2 && start[0] == first && start[1] >= least && start[1] <= most;
}

bool has_at(std::string_view start, std::size_t offset, std::string_view choices) {
  return start.size() > offset && choices.find(start[offset]) != std::string_view::npos;
}

std::optional<FormatInfo> binary_format_info(std::string_view start) {
  // These two formats start with a 64-bit length, which can look like any signature.
  const bool has_length = start.size() > 8 && start.substr(4, 4) == "\0\0\0\0"sv;
  if (record_length(start)) return readable(FileFormat::tfrecord);
  if (has_length && start[8] == '{') return readable(FileFormat::safetensors);
  // Two zeros, and then the code of an element type.
  if (start.starts_with("\0\0"sv) && has_at(start, 2, "\x08\x09\x0B\x0C\x0D\x0E"))
    return readable(FileFormat::idx);
  if (const auto info = match_signature(binary_signatures, start)) return info;
  // A pickle has its protocol, from 2 to 5, and then an opcode. The lowest opcode is '('.
  if (starts_in_range(start, '\x80', 2, 5) && static_cast<unsigned char>(start[2]) >= '(')
    return python_pickle;
  // Field 1, the IR version, and then the tag of one of the fields 2 to 8.
  if (starts_in_range(start, '\x08', 3, 31) && has_at(start, 2, "\x12\x1A\x22\x28\x32\x3A\x42"))
    return readable(FileFormat::onnx);
  // A first record that fails its checksum still has a length, and the tag that starts an example.
  if (has_length && has_at(start, record_header_size, "\n")) return readable(FileFormat::tfrecord);
  return std::nullopt;
}

/// Whether it starts a JSON object, or a list of objects, lists or strings. A table's header may
/// start as `[1]` does.
bool starts_as_json(std::string_view start) {
  const std::size_t second = start.find_first_not_of(" \t\r\n", 1);
  if (second == std::string_view::npos) return false;
  const std::string_view allowed = start[0] == '{' ? "\"}" : start[0] == '[' ? "{[\"" : "";
  return allowed.find(start[second]) != std::string_view::npos;
}

std::optional<FormatInfo> format_info(std::string_view start) {
  start = start.substr(0, signature_bytes);
  if (const auto info = is_binary(start) ? binary_format_info(start) : std::nullopt) return info;
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\r\n")));
  if (!is_binary(start) && starts_as_json(start)) return FormatInfo{"a JSON file", save_data};
  return match_signature(text_signatures, start);
}

[[noreturn]] void refuse_unsupported(const Path& path, const FormatInfo& info) {
  fail(Errc::unsupported, "{}: it is {}, which is unsupported. {}", path.string(), info.name,
       info.advice);
}

}  // namespace

bool is_binary(std::string_view start) {
  return std::ranges::any_of(start.substr(0, signature_bytes), [](unsigned char c) {
    return c < '\t' || (c > '\r' && c < 0x1A);  // DOS ends text with 0x1A.
  });
}

FileFormat detect_format(std::string_view start) {
  const std::optional<FormatInfo> info = format_info(start);
  return info ? info->format : FileFormat::unknown;
}

void refuse_known_format(const Path& path, std::string_view start, std::string_view wanted) {
  const std::optional<FormatInfo> info = format_info(start);
  if (!info) return;
  if (info->code == Errc::unsupported) refuse_unsupported(path, *info);
  if (info->format == FileFormat::npz) {
    if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
      refuse_unsupported(path, {"a zip archive with no file of its own", unpack_first});
    list_zip(path);  // Throws if its members show that it is a document.
  }
  bad_file(path, "it is {}, not {}{}{}", info->name, wanted, info->advice.empty() ? "" : ". ",
           info->advice);
}

void refuse_other_format(const Path& path, std::string_view start, FileFormat wanted) {
  if (detect_format(start) != wanted) refuse_known_format(path, start, readable(wanted).name);
}

void refuse_other_format(FileSystem& files, const Path& path, FileFormat wanted) {
  std::string start(signature_bytes, '\0');
  start.resize(File::open_to_read(files, path).read(std::as_writable_bytes(std::span(start))));
  refuse_other_format(path, start, wanted);
}

void refuse_zipped_document(const Path& path, std::span<const std::string> members) {
  constexpr auto signature_members = std::to_array<std::pair<std::string_view, FormatInfo>>({
      {"xl/workbook.xml", {"an Excel spreadsheet", save_table}},
      {"[Content_Types].xml", {"an Office document", save_table}},
      {"META-INF/manifest.xml", {"an OpenDocument file, such as an .ods spreadsheet", save_table}},
      {"model.weights.h5", {"a Keras model", export_model}},
  });
  const std::set<std::string_view> names(members.begin(), members.end());
  for (const auto& [member, info] : signature_members) {
    if (names.contains(member)) refuse_unsupported(path, info);
  }
  // PyTorch puts all members in one folder, which may have any name.
  const std::string folder = members.empty() ? "" : members[0].substr(0, members[0].find('/'));
  if (names.contains(folder + "/data.pkl") &&
      (names.contains(folder + "/version") || names.contains(folder + "/.data/version")))
    refuse_unsupported(path, pytorch_file);
}

}  // namespace troupe::detail

troupe::FileFormat troupe::detect_file_format(const std::filesystem::path& path) {
  return detail::detect_format(detail::open_stream(path)->peek(detail::signature_bytes));
}
