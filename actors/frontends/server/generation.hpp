#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/generator.hpp>

#include "actors/frontends/server/message.hpp"
#include "actors/frontends/server/prompt_queue.hpp"

// Triton's extension for generation, with token ids in place of text.
namespace troupe::server {

struct ServedModel;

/// What a model needs to generate, or else why it cannot.
struct Generation {
  /// Reads the files beside the model's `file`, and blocks. A failure becomes the `obstacle`.
  static Generation of(const Parent& parent, const Predictor& model,
                       const std::filesystem::path& file, GeneratorOptions options);

  std::optional<Generator> generator{};
  std::vector<std::int64_t> stop{};  ///< For requests that give none.
  std::string obstacle{};
};

/// Each request whose body could be read is in exactly one of the counts up to `cancelled`.
struct GenerationStats {
  std::int64_t refused = 0;
  std::int64_t waiting = 0;  ///< For its first token.
  std::int64_t running = 0;
  std::int64_t succeeded = 0;
  std::int64_t failed = 0;
  std::int64_t expired = 0;
  std::int64_t cancelled = 0;

  std::int64_t prompt_tokens = 0;  ///< Of the prompts that got a first token.
  std::int64_t generated_tokens = 0;
  std::int64_t first_tokens = 0;
  std::chrono::nanoseconds time_to_first_tokens{0};
};

struct GenerateRequest {
  std::optional<std::string> id{};
  std::vector<std::int64_t> prompt{};
  SamplingOptions sampling{};
  std::optional<std::chrono::microseconds> timeout{};
};

/// Throws `Errc::invalid_argument`, also for a member or a parameter that would not be honoured.
GenerateRequest read_generate_request(std::string_view body, bool is_streamed,
                                      std::vector<std::int64_t> default_stop);

/// Each token must come within the model's deadline. A stream starts only once it has its first
/// token, so an earlier failure or a refusal throws.
Task<Response> generate(std::shared_ptr<const ServedModel> model, Request request,
                        bool is_streamed);

}  // namespace troupe::server
