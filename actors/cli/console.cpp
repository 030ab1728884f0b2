#include "console.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include <troupe/onnx.hpp>

namespace troupe::cli {

namespace fs = std::filesystem;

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

void export_model(const fs::path& logdir, const Graph& graph, const Session& session,
                  const Signature& signature) {
  write_onnx(logdir / "model.onnx", signature, session.variables().snapshot(graph.variables()));
}

std::string shell_path(const fs::path& path) {
  std::string text = fs::absolute(path).lexically_normal();
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("/._-+", c) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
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

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

nlohmann::ordered_json json_of(const TensorType& type) {
  return {{"dtype", to_string(type.dtype)},
          {"shape", std::vector(type.shape.dims().begin(), type.shape.dims().end())}};
}

void print_result(const std::string& text) {
  if (std::puts(text.c_str()) < 0 || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the result");
  }
}

void print_json(const nlohmann::ordered_json& object) {
  print_result(object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

}  // namespace troupe::cli
