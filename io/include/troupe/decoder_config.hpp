#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace troupe {

/// What the files beside a language model say about it.
struct DecoderConfig {
  std::int64_t max_length = 0;       ///< The context that it was trained for, or 0 if none says.
  std::vector<std::int64_t> stop{};  ///< The tokens with which it ends a text.
};

/// Reads whichever of `genai_config.json`, `config.json` and `generation_config.json` are in the
/// folder of the file `model`. It blocks, and throws `Errc::bad_format` if one is damaged.
DecoderConfig read_decoder_config(const std::filesystem::path& model);

}  // namespace troupe
