#include <troupe/memory_budget.hpp>

#include "actors/frontends/server/server.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

server::ModelConfig model_defaults(const ServeOptions& options) {
  const bool is_folder = std::filesystem::is_directory(options.model);
  if (is_folder && (options.name || options.batch_axis || !options.pad.empty())) {
    throw UsageError(
        "--name, --batch-axis and --pad are for a single file. In a folder, each model has its "
        "folder's name, and its config.pbtxt can have the parameters batch_axis and pad");
  }
  server::ModelConfig model{.name = options.name.value_or(options.model.stem()),
                            .deadline = std::chrono::milliseconds(options.deadline_ms),
                            .max_cache_bytes = options.max_cache_bytes};
  if (!is_folder && model.name.empty()) throw UsageError("the model needs a --name");
  model.batching.batch_axis = options.batch_axis;
  model.batching.max_batch = options.max_batch;
  model.batching.max_delay = std::chrono::microseconds(options.max_delay_us);
  model.batching.max_waiting = options.max_waiting;
  model.batching.padding = {.axis = options.pad_axis, .fill = server::parse_fills(options.pad)};
  return model;
}

/// A body's tensors and its answer can take several times as much memory as the body does.
std::int64_t default_upload_bytes() {
  return std::min(server::HttpLimits().upload_bytes, memory_budget().bytes / 32);
}

}  // namespace

int serve(const ServeOptions& options) {
  boost::system::error_code error;
  const auto host = boost::asio::ip::make_address(options.host, error);
  if (error) throw UsageError("--host must be an IP address");
  errors_as_usage([&] {
    server::serve(
        {.path = options.model,
         .defaults = model_defaults(options),
         .address = {host, options.port},
         .limits = {.body_bytes = options.max_body_bytes,
                    .upload_bytes = options.max_upload_bytes.value_or(default_upload_bytes()),
                    .connections = options.max_connections,
                    .idle_time = std::chrono::milliseconds(options.idle_ms)},
         .threads = options.threads,
         .is_on_loop = options.is_on_loop,
         .max_memory = options.max_memory,
         .allows_loading = options.allows_loading});
  });
  return done;
}

}  // namespace troupe::cli
