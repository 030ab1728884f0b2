#include <troupe/decoder_config.hpp>

#include <nlohmann/json.hpp>

#include "io/files/file.hpp"

namespace troupe {
namespace detail {
namespace {

constexpr std::int64_t largest_config_bytes = 4 << 20;

/// Empty if there is no such file.
nlohmann::json read_settings(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return nlohmann::json::object();
  if (File::open_to_read(real_files(), path).size() > largest_config_bytes)
    bad_file(path, "it has more than {} bytes", largest_config_bytes);
  try {
    nlohmann::json settings = nlohmann::json::parse(read_whole_file(real_files(), path));
    if (!settings.is_object()) bad_file(path, "it is not a JSON object");
    return settings;
  } catch (const nlohmann::json::exception& error) {
    bad_file(path, "{}", error.what());
  }
}

/// The whole number, or the list of them, that `settings` has for `key`. Null counts as none.
std::vector<std::int64_t> numbers_for(const Path& path, const nlohmann::json& settings,
                                      const char* key) {
  std::vector<std::int64_t> numbers;
  const auto found = settings.find(key);
  if (found == settings.end()) return numbers;
  for (const nlohmann::json& number : *found) {
    if (!number.is_number_integer()) bad_file(path, "its {} is not a whole number", key);
    // Some files have -1 for a token that the model lacks.
    if (number.get<std::int64_t>() >= 0) numbers.push_back(number.get<std::int64_t>());
  }
  return numbers;
}

}  // namespace
}  // namespace detail

DecoderConfig read_decoder_config(const std::filesystem::path& model) {
  DecoderConfig config;
  // A later file overrides an earlier one.
  for (const char* name : {"config.json", "generation_config.json", "genai_config.json"}) {
    const std::filesystem::path path = model.parent_path() / name;
    const nlohmann::json whole = detail::read_settings(path);
    const nlohmann::json& settings =
        name == std::string_view("genai_config.json") && whole.contains("model") ? whole["model"]
                                                                                 : whole;
    for (const char* key : {"n_positions", "max_position_embeddings", "context_length"}) {
      for (const std::int64_t length : detail::numbers_for(path, settings, key))
        config.max_length = length;
    }
    if (auto stop = detail::numbers_for(path, settings, "eos_token_id"); !stop.empty())
      config.stop = std::move(stop);
  }
  return config;
}

}  // namespace troupe
