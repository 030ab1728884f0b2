#include "setup.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <csignal>

#include <troupe/onnx.hpp>

namespace troupe::cli {

namespace fs = std::filesystem;

namespace {

constexpr const char* model_name = "model.onnx";

/// A job replaces only the export of the run that it resumes.
void require_own_model(const fs::path& logdir) {
  const fs::path model = logdir / model_name;
  std::error_code error;
  const fs::file_status status = fs::symlink_status(model, error);
  if (!fs::exists(status)) return;
  const bool is_export = fs::is_regular_file(status) && is_onnx_export(model);
  if (is_export && !fs::is_empty(logdir / "checkpoints", error) && !error) return;
  throw UsageError(
      fmt::format("{} {}, and would be replaced. Move it, or use another --logdir", model.string(),
                  is_export ? "has no checkpoints to resume from" : "is not as troupe wrote it"));
}

}  // namespace

void require_same(std::string_view what, const std::string& saved, const std::string& given) {
  if (saved == given) return;
  throw UsageError(fmt::format(
      "the log directory has a run whose {} is {}, not {}. Use another --logdir to start afresh",
      what, saved, given));
}

void refuse_to_start(const Error& error) {
  if (error.code() == Errc::out_of_memory || error.code() == Errc::unavailable) throw error;
  // Any other subject is a worker of ours.
  throw UsageError(error.subject().starts_with("rank ") ? cause_of(error) : error.message());
}

const std::atomic<int>& catch_stop_signals() {
  static std::atomic<int> received_signal = 0;
  struct sigaction action{};
  action.sa_handler = [](int number) { received_signal = number; };
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
  // Ctrl-C also ends a `tee` after us, and the checkpoint must still be written.
  std::signal(SIGPIPE, SIG_IGN);
  return received_signal;
}

fs::path prepare_log_directory(const fs::path& chosen, const char* command) {
  fs::path directory = chosen;
  std::error_code error;
  if (chosen.empty()) {
    const std::string stem =
        fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", command, fmt::localtime(std::time(nullptr)));
    fs::create_directory(directory = "runs", error);
    for (int twin = 1; !error; ++twin) {
      directory = twin == 1 ? stem : fmt::format("{}-{}", stem, twin);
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

LogDirectoryLock lock_log_directory(const Runtime& runtime, const Cluster& cluster,
                                    const fs::path& logdir) {
  return from_input([&] {
    LogDirectoryLock lock(runtime, logdir);
    if (cluster.rank() == 0) require_own_model(logdir);
    cluster.barrier();
    return lock;
  });
}

void export_model(const fs::path& logdir, const Graph& graph, const Session& session,
                  const Signature& signature, const Metadata& metadata) {
  require_own_model(logdir);  // It may have come while the job ran.
  write_onnx(logdir / model_name, signature, session.variables().snapshot(graph.variables()),
             metadata);
}

int say_goodbye(Progress& progress, const fs::path& logdir, std::int64_t step,
                const StopSignal& signal) {
  if (signal.number != 0) {
    progress.say(
        fmt::format("stopped at step {}{}. To resume, run this again with --logdir {}", step,
                    signal.rank ? fmt::format(", by a signal to rank {}", *signal.rank) : "",
                    shell_path(logdir)));
  }
  progress.say(
      fmt::format("To see the curves and the graph (pip install tensorboard, if need be):\n  "
                  "tensorboard --logdir {}",
                  shell_path(logdir)));
  return signal.number != 0 ? after_signal + signal.number : done;
}

}  // namespace troupe::cli
