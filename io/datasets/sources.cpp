#include "io/datasets/sources.hpp"

#include <algorithm>
#include <set>

#include "io/files/formats.hpp"
#include "io/files/zip.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

/// The reader that takes a file of this format as a part of a data set, if there is one.
std::optional<DataFormat> data_format_of(FileFormat format) {
  switch (format) {
    case FileFormat::unknown: return DataFormat::table;
    case FileFormat::npy:
    case FileFormat::idx: return DataFormat::array;
    case FileFormat::tfrecord: return DataFormat::examples;
    case FileFormat::other:
    case FileFormat::npz:  // Its members are the sources.
    case FileFormat::safetensors:
    case FileFormat::onnx: break;
  }
  return std::nullopt;
}

/// The name in lower case, without ".gz".
Path plain_name(const Path& path) {
  const Path name = folded(path.filename().string());
  return name.extension() == ".gz" ? name.stem() : name;
}

/// In a folder, a file is data if it has the signature of a data format or a name like these. So a
/// shard with a damaged signature is still noticed, and a file of notes is not taken for a table.
bool is_named_as_data(const Path& path) {
  const std::string name = plain_name(path);
  const std::vector<std::string> words = words_in(name);
  if (!words.empty() && is_among(words[0], {"readme", "license", "licence"})) return false;
  return is_among(plain_name(path).extension().string(),
                  {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".test", ".npy", ".npz", ".idx",
                   ".record"}) ||
         name.find("tfrec") != std::string::npos || name.ends_with("ubyte") ||
         name.find("-of-") != std::string::npos;
}

/// Adds `source` if it is data. `is_alone` says that it has no neighbours, and so must be data.
void add_source(std::vector<DataSource>& sources, DataSource source, bool is_alone) {
  const std::unique_ptr<Stream> input = source.open();
  const std::string_view start = input->peek(signature_bytes);
  if (start.empty() && is_alone) bad_file(source.path, "it is empty");
  const std::optional<DataFormat> format = data_format_of(detect_format(start));
  const bool is_expected = is_alone || is_named_as_data(source.path);
  if (!is_expected && format.value_or(DataFormat::table) == DataFormat::table) return;
  if (!format) refuse_known_format(source.path, start, "a data set");
  source.format = format.value();
  source.is_empty = start.empty();
  sources.push_back(std::move(source));
}

/// Where no data was found, names the format of a skipped file, which may be the one that was
/// meant.
void refuse_if_known(Stream& input) {
  const std::string_view start = input.peek(signature_bytes);
  if (std::error_code ignored;
      detect_format(start) == FileFormat::npz && std::filesystem::exists(input.path(), ignored)) {
    list_zip(input.path());  // Throws only for a document. Another archive may hold a data set.
  } else {
    refuse_known_format(input.path(), start, "a data set");
  }
}

bool is_hidden(const Path& path) { return path.filename().string().starts_with('.'); }

void add_file(std::vector<DataSource>& sources, const Path& path, bool is_alone) {
  const std::vector<std::string> words = words_in(path.filename().string());
  if (detect_file_format(path) != FileFormat::npz) {
    add_source(sources,
               {.path = path, .words = words, .open = [path] { return open_stream(path); }},
               is_alone);
    return;
  }
  // In a folder, a .zip is likely the download from which the other files came.
  if (!is_alone && plain_name(path).extension() != ".npz") return;
  std::vector<ZipMember> members = list_zip(path);
  std::ranges::sort(members, {}, &ZipMember::name);
  for (ZipMember& member : members) {
    if (is_hidden(member.name)) continue;
    DataSource source{.path = path.string() + '/' + member.name,
                      .words = words_in(Path(member.name).filename().string()),
                      .open = member.open};
    if (!is_alone) source.words.insert(source.words.end(), words.begin(), words.end());
    add_source(sources, std::move(source), members.size() == 1);
  }
  if (!is_alone || !sources.empty()) return;
  for (const ZipMember& member : members) refuse_if_known(*member.open());
}

}  // namespace

std::vector<std::string> words_in(std::string_view name) {
  enum Class : std::uint8_t { other, digit, small, capital };
  const auto class_of = [](char c) {
    return c >= '0' && c <= '9'                        ? digit
           : c >= 'A' && c <= 'Z'                      ? capital
           : (c >= 'a' && c <= 'z') || (c & 0x80) != 0 ? small
                                                       : other;
  };
  std::vector<std::string> words;
  Class before = other;
  for (const std::string_view extension : {".gz", ".npy", ".npz", ".data"}) {
    if (name.size() > extension.size() &&
        folded(name.substr(name.size() - extension.size())) == extension)
      name.remove_suffix(extension.size());
  }
  for (const char c : name) {
    const Class now = class_of(c);
    if (now != other && now != before && (before != capital || now != small)) words.emplace_back();
    if (now != other) words.back() += now == capital ? static_cast<char>(c - 'A' + 'a') : c;
    before = now;
  }
  return words;
}

std::vector<DataSource> sources_in_file(const Path& path) {
  std::vector<DataSource> sources;
  add_file(sources, path, true);
  return sources;
}

std::vector<DataSource> sources_in_folder(const Path& folder) {
  const std::vector<std::string> listed = list_directory(real_files(), folder);
  if (listed.size() > 100'000) bad_file(folder, "it has more than the limit of 100,000 files");
  const std::set<std::string> names(listed.begin(), listed.end());
  std::vector<DataSource> sources;
  std::vector<Path> files;
  for (const Path name : names) {
    std::error_code ignored;
    // Unpacking a download leaves the gzipped file beside the plain one.
    if (is_hidden(name) || !std::filesystem::is_regular_file(folder / name, ignored) ||
        (name.extension() == ".gz" && names.contains(name.stem()))) {
      continue;
    }
    add_file(sources, folder / name, false);
    files.push_back(folder / name);
  }
  if (sources.empty()) {
    for (const Path& file : files) refuse_if_known(*open_stream(file));
  }
  return sources;
}

}  // namespace troupe::detail
