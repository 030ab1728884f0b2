#include "actors/frontends/server/model_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "actors/frontends/server/json.hpp"

namespace troupe::server {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t most_config_bytes = 64 << 10;
constexpr std::uintmax_t most_label_bytes = 16 << 20;

/// Gives the file's text without a byte order mark, and with a line feed at the end of each line.
std::string read_text(const fs::path& path, std::uintmax_t most) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error)
    throw Error(Errc::io, fmt::format("cannot read {}: {}", path.string(), error.message()));
  if (size > most)
    throw Error(Errc::bad_format,
                fmt::format("{} is over the limit of {} bytes", path.string(), most));
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)))
    throw Error(Errc::io, "cannot read " + path.string());
  if (text.find('\0') != std::string::npos)
    throw Error(Errc::bad_format, path.string() + " is not text in UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::erase(text, '\r');
  return text;
}

/// One label on each line.
std::vector<std::string> read_labels(const fs::path& path) {
  std::vector<std::string> labels;
  const std::string text = read_text(path, most_label_bytes);
  if (as_utf8(text) != text) throw Error(Errc::bad_format, path.string() + " is not text in UTF-8");
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) labels.push_back(line);
  return labels;
}

std::set<std::string> folders_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (std::error_code ignored; entry.is_directory(ignored)) names.insert(entry.path().filename());
  }
  if (error)
    throw Error(Errc::io, fmt::format("cannot list {}: {}", folder.string(), error.message()));
  return names;
}

/// As in Triton, a folder whose name is not a number, or starts with 0, is not a version.
std::set<std::int64_t> versions_in(const fs::path& folder) {
  std::set<std::int64_t> versions;
  for (const std::string& name : folders_in(folder)) {
    std::int64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (number > 0 && std::to_string(number) == name) versions.insert(number);
  }
  return versions;
}

}  // namespace

std::set<std::string> list_models(const fs::path& root) {
  std::set<std::string> names = folders_in(root);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

ModelFiles read_model_folder(const fs::path& folder, ModelConfig defaults) {
  ModelFiles files{std::move(defaults)};
  std::error_code ignored;
  // A broken link must be an error, and not the same as no file.
  if (const fs::path path = folder / "config.pbtxt";
      fs::exists(fs::symlink_status(path, ignored))) {
    files.config_text = read_text(path, most_config_bytes);
    try {
      files.config = parse_model_config(files.config_text, std::move(files.config));
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("{}: {}", path.string(), error.message()));
    }
  }
  for (const TensorConfig& output : files.config.outputs) {
    if (!output.label_file.empty())
      files.labels[output.name] = read_labels(folder / output.label_file);
  }
  for (const std::int64_t version : files.config.versions.choose(versions_in(folder))) {
    const fs::path path = folder / std::to_string(version) / files.config.file;
    files.versions[version] = fs::is_directory(path, ignored) ? path / "model.onnx" : path;
  }
  return files;
}

}  // namespace troupe::server
