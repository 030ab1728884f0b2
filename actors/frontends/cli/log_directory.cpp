#include "log_directory.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <troupe/log_directory.hpp>

#include "ranks.hpp"
#include "setup.hpp"

namespace troupe::cli {

namespace fs = std::filesystem;

namespace {

constexpr const char* model_name = "model.onnx";

/// `chosen`, or a new folder under runs/ for `command`, with a writable folder for checkpoints.
fs::path create_log_directory(const fs::path& chosen, const char* command) {
  fs::path directory = chosen;
  std::error_code error;
  if (chosen.empty()) {
    const std::string stem =
        fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", command, fmt::localtime(std::time(nullptr)));
    directory = "runs";
    fs::create_directory(directory, error);
    for (int number = 1; !error; ++number) {
      directory = number == 1 ? stem : fmt::format("{}-{}", stem, number);
      if (fs::create_directory(directory, error)) break;
    }
  }
  const fs::path checkpoints = directory / "checkpoints";
  if (!error) fs::create_directories(checkpoints, error);
  if (!error && ::access(checkpoints.c_str(), W_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error)
    throw UsageError(fmt::format("cannot write to the log directory {}: {}", directory.string(),
                                 error.message()));
  return directory;
}

}  // namespace

bool LogDirectory::has_been_used(const Cluster& cluster, const fs::path& chosen) {
  std::error_code ignored;
  const bool is_there = !chosen.empty() && fs::is_directory(chosen / "checkpoints", ignored);
  return errors_as_usage([&] { return cluster.broadcast(scalar(is_there), 0).item<bool>(); });
}

LogDirectory::LogDirectory(const Runtime& runtime, const Cluster& cluster, const fs::path& chosen,
                           const char* command)
    : is_first_rank_(cluster.rank() == 0),
      path_(path_of_first_rank(
          cluster, is_first_rank_ ? create_log_directory(chosen, command) : fs::path())),
      lock_(errors_as_usage([&] { return LogDirectoryLock(runtime, path_); })) {
  if (is_first_rank_) {
    errors_as_usage([&] {
      require_own_model(path_ / model_name);
      latest_ = CheckpointDirectory(runtime, path_ / "checkpoints").load_latest();
    });
    if (latest_.checkpoint) saved_metadata_ = latest_.checkpoint->metadata;
  }
  // The other ranks wait here, so none of them goes on if rank 0 has refused the directory.
  saved_metadata_ = metadata_of_first_rank(cluster, saved_metadata_);
}

void LogDirectory::export_model(const Graph& graph, const Session& session,
                                const Signature& signature, const Metadata& metadata) const {
  if (!is_first_rank_) return;
  troupe::export_model(path_ / model_name, signature,
                       session.variables().snapshot(graph.variables()), metadata);
}

}  // namespace troupe::cli
