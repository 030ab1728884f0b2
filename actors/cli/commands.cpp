#include <fmt/chrono.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include <troupe/checkpoint_directory.hpp>

#include "trainer.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;

std::atomic<int> received_signal = 0;

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { received_signal = number; };
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
  // Ctrl-C also ends a `tee` after us, and the checkpoint must still be written.
  std::signal(SIGPIPE, SIG_IGN);
}

/// Returns `prepare()`. What goes wrong in it is the fault of the user's input.
template <class Prepare>
auto from_input(Prepare prepare) {
  try {
    return prepare();
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    throw UsageError(error.subject().empty() ? error.message()
                                             : error.subject() + ": " + error.message());
  }
}

/// `chosen`, or a new folder under runs/, with a writable folder for checkpoints.
fs::path prepare_log_directory(const fs::path& chosen) {
  fs::path directory = chosen;
  std::error_code error;
  if (chosen.empty()) {
    const std::string stem =
        fmt::format("runs/train-{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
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

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("/._-+", c) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

void print_result(const std::string& text) {
  if (std::puts(text.c_str()) < 0 || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the result");
  }
}

void print_json(const nlohmann::ordered_json& object) {
  print_result(object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

}  // namespace

int info(const InfoOptions& options) {
  const Runtime runtime = from_input([&] { return Runtime({.threads = options.threads}); });
  if (options.json) {
    print_json({{"version", version()},
                {"threads", runtime.threads()},
                {"threads_source", runtime.threads_source()},
                {"isa", runtime.isa()},
                {"devices", {"cpu"}}});
  } else {
    print_result(fmt::format("version  {}\nthreads  {} (from {})\nisa      {}\ndevices  cpu",
                             version(), runtime.threads(), runtime.threads_source(),
                             runtime.isa()));
  }
  return done;
}

int train(const TrainOptions& options) {
  if (options.device != "cpu")
    throw UsageError("--device " + options.device + ": this troupe computes only on the CPU");
  catch_stop_signals();
  const Runtime runtime = from_input([&] { return Runtime({.threads = options.threads}); });
  const Dataset data =
      from_input([&] { return load_dataset(options.data.value_or(fashion_mnist_directory())); });
  TrainOptions settled = options;
  settled.logdir = prepare_log_directory(options.logdir);
  const std::string logdir = shell_word(fs::absolute(settled.logdir).lexically_normal());
  const Job job = from_input([&] {
    return Job::from(
        options, data,
        CheckpointDirectory(runtime, settled.logdir / "checkpoints").load_latest().checkpoint);
  });

  Progress progress;
  progress.say("logging to " + logdir);
  const TrainingStatus result =
      train_classifier(runtime, settled, job, data, progress, received_signal);
  // It is a count of rows, which a mean of means gives only to within rounding.
  const auto test_rows = static_cast<double>(data.test.rows());
  const double accuracy = std::round(result.metrics.at(test_accuracy) * test_rows) / test_rows;

  const int signal = received_signal;
  if (signal != 0)
    progress.say(fmt::format("stopped at step {}. To resume, run this again with --logdir {}",
                             result.step, logdir));
  progress.say(
      fmt::format("To see the curves and the graph (pip install tensorboard, if need be):\n  "
                  "tensorboard --logdir {}",
                  logdir));
  if (options.json) {
    print_json({{"steps", result.step},
                {"resumed_from_step", result.resumed_from_step},
                {"loss", result.metrics.at(test_loss)},
                {"accuracy", accuracy},
                {"train_rows", data.train.rows()},
                {"test_rows", data.test.rows()},
                {"samples_per_second", result.rows_per_second},
                {"restarts", result.restarts},
                {"logdir", settled.logdir.string()}});
  } else {
    print_result(fmt::format("test accuracy {:.4f} after {} steps", accuracy, result.step));
  }
  return signal != 0 ? after_signal + signal : done;
}

}  // namespace troupe::cli
