#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include <troupe/batcher.hpp>
#include <troupe/memory_scope.hpp>

#include "actors/frontends/server/generation.hpp"
#include "actors/frontends/server/log.hpp"
#include "actors/frontends/server/model_interface.hpp"
#include "actors/frontends/server/protocol.hpp"

namespace troupe::server {

/// The requests for one version of a model that have ended, as Triton's statistics count them.
struct Usage {
  struct Durations {
    std::int64_t count = 0;
    std::chrono::nanoseconds total{0};
  };

  void add(bool has_succeeded, std::int64_t its_rows, std::chrono::steady_clock::time_point start);

  Durations successes{};
  Durations failures{};
  std::int64_t rows = 0;  ///< Of the successes.
  std::chrono::system_clock::time_point last{};
};

/// One version of a model, as one load has made it. Each request holds it until it has ended, so a
/// swap or an unload drops no request. It belongs to the server's event loop.
struct ServedModel {
  /// What a swap passes on to the model that takes this one's place.
  struct History {
    Usage usage{};
    GenerationStats generation{};
    PromptQueue prompts{GeneratorOptions().max_step_tokens};
  };

  ModelConfig config;
  std::string config_text;
  ModelInfo info;
  ModelInterface interface;
  MemoryScope memory;  ///< It counts all the versions of the model.
  Batcher batcher;
  Generation generation;
  std::shared_ptr<History> history;
  Log& log;                          ///< For the failures that no status reports.
  std::shared_ptr<void> at_its_end;  ///< Its deleter tells the repository.
};

Task<Response> infer(std::shared_ptr<const ServedModel> model, Request request);

}  // namespace troupe::server
