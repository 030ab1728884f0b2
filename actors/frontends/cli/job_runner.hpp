#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "log_directory.hpp"
#include "progress.hpp"

namespace troupe::cli {

/// What `troupe train` and `troupe rl` both do before and after their job: the log directory, the
/// checkpoint to resume from, stop signals, and the first and last lines of progress.
class JobRunner {
 public:
  /// Settles a command's settings, and loads its data or finds its environment. `saved` is the
  /// metadata of the checkpoint to resume from, if there is one. Only rank 0 has `checkpoint` too.
  using ReadInputs =
      std::function<void(const std::optional<Metadata>& saved, const Checkpoint* checkpoint)>;

  /// A collective that opens the log directory and calls `read_inputs`. A new directory is created
  /// only after `read_inputs` has succeeded, so that a mistake leaves nothing behind. Afterwards,
  /// SIGINT and SIGTERM no longer end the process, and only set `has_stop_signal`.
  JobRunner(const Runtime& runtime, const Cluster& cluster, const std::filesystem::path& logdir,
            const char* command, const ReadInputs& read_inputs);

  LogDirectory& directory() { return *directory_; }
  Progress& progress() { return progress_; }
  /// It may be called from any thread.
  static bool has_stop_signal();

  /// Calls `job`, which builds, runs and exports the job. An `Error` from before `report_start` is
  /// taken to be a mistake in the user's input, and becomes a `UsageError`. The exceptions are a
  /// lack of memory, and a rank or a device that has become unavailable.
  void run(const std::function<void()>& job) const;
  /// Call it from the job's `on_start` hook.
  void report_start(const std::string& description, std::int64_t step,
                    const std::vector<Error>& skipped_checkpoints);
  /// A collective that says how to resume and how to see the logs. Returns the exit status.
  int finish(std::int64_t step);

 private:
  const Cluster& cluster_;
  std::optional<LogDirectory> directory_;
  Progress progress_;
  bool has_started_ = false;
};

}  // namespace troupe::cli
