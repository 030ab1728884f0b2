#include "job_runner.hpp"

#include <fmt/core.h>

#include <atomic>
#include <csignal>

#include "setup.hpp"

namespace troupe::cli {
namespace {

std::atomic<int> received_signal = 0;

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { received_signal = number; };
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
  // Ctrl-C also ends a `tee` that reads our output, and the checkpoint must still be written.
  std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace

JobRunner::JobRunner(const Runtime& runtime, const Cluster& cluster,
                     const std::filesystem::path& logdir, const char* command,
                     const ReadInputs& read_inputs)
    : cluster_(cluster), progress_(cluster.rank() != 0) {
  if (LogDirectory::has_been_used(cluster, logdir))
    directory_.emplace(runtime, cluster, logdir, command);
  const auto read = [&] {
    if (!directory_) return read_inputs(std::nullopt, nullptr);
    read_inputs(directory_->saved_metadata(), directory_->checkpoint());
  };
  errors_as_usage(read);
  catch_stop_signals();  // Until now there was nothing to save, so a signal could end a long read.
  if (!directory_) {
    directory_.emplace(runtime, cluster, logdir, command);
    // Another job may have begun and ended there while the inputs were being read.
    if (directory_->saved_metadata()) errors_as_usage(read);
  }
  progress_.say("logging to " + shell_path(directory_->path()));
}

bool JobRunner::has_stop_signal() { return received_signal != 0; }

void JobRunner::run(const std::function<void()>& job) const {
  try {
    job();
  } catch (const Error& error) {
    if (has_started_ || error.code() == Errc::out_of_memory || error.code() == Errc::unavailable)
      throw;
    // Keep a prefix such as "rank 1". Drop the path of a worker, which means nothing to the user.
    throw UsageError(error.subject().starts_with("rank ") ? error.description() : error.message());
  }
}

void JobRunner::report_start(const std::string& description, std::int64_t step,
                             const std::vector<Error>& skipped_checkpoints) {
  has_started_ = true;
  for (const Error& error : skipped_checkpoints)
    progress_.say("skipping a checkpoint: " + error.message());
  progress_.say("training " + description);
  if (step > 0) progress_.say(fmt::format("resuming from step {}", step));
}

int JobRunner::finish(std::int64_t step) {
  const StopSignal signal = signal_of_any_rank(cluster_, received_signal);
  const std::string logdir = shell_path(directory_->path());
  if (signal.number != 0) {
    progress_.say(fmt::format(
        "stopped at step {}{}. To resume, run this again with --logdir {}", step,
        signal.rank ? fmt::format(", by a signal to rank {}", *signal.rank) : "", logdir));
  }
  progress_.say(
      fmt::format("To see the curves and the graph (pip install tensorboard, if need be):\n  "
                  "tensorboard --logdir {}",
                  logdir));
  return signal.number != 0 ? after_signal + signal.number : done;
}

}  // namespace troupe::cli
