#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "actors/frontends/server/http.hpp"
#include "actors/frontends/server/model_config.hpp"

namespace troupe::server {

struct ServerOptions {
  std::filesystem::path path{};  ///< An ONNX file, or a folder in Triton's layout.
  ModelConfig defaults{};        ///< Its name is that of a single file's model.
  tcp::endpoint address{};
  HttpLimits limits{};
  int threads = 0;
  bool is_on_loop = false;  ///< Computes on the thread that serves the connections.
  std::optional<std::int64_t> max_memory{};
  bool allows_loading = false;  ///< Even beyond loopback.

  bool clients_may_load() const { return allows_loading || address.address().is_loopback(); }
};

/// Serves until SIGTERM or SIGINT, and logs to standard error. Throws an `Error` if there are
/// models and none of them loads, and `boost::system::system_error` if it cannot listen.
void serve(const ServerOptions& options);

}  // namespace troupe::server
