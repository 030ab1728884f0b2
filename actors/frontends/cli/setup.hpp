#pragma once

#include <atomic>

#include <troupe/checkpoint.hpp>
#include <troupe/log_directory_lock.hpp>
#include <troupe/session.hpp>
#include <troupe/signature.hpp>

#include "console.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "ranks.hpp"

// How the commands begin and end: the runtime, signals, the log directory and the model.
namespace troupe::cli {

inline std::string cause_of(const Error& error) {
  return error.subject().empty() ? error.message() : error.subject() + ": " + error.message();
}

/// Returns `prepare()`. What goes wrong in it is the fault of the user's input.
template <class Prepare>
auto from_input(Prepare prepare) {
  try {
    return prepare();
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    throw UsageError(cause_of(error));
  }
}

inline Runtime start_runtime(const ComputeOptions& options) {
  return from_input(
      [&] { return Runtime({.threads = options.threads, .allow_tf32 = options.allow_tf32}); });
}

/// So that a missing GPU is found before anything is read or written.
inline void open_device(const Runtime& runtime, const ComputeOptions& options) {
  from_input([&] { return runtime.memory(options.device); });
}

/// Throws unless a resumed run keeps that setting.
void require_same(std::string_view what, const std::string& saved, const std::string& given);

/// For a job that failed before its first step. It throws a `UsageError`, unless that is no fault
/// of the user's input.
[[noreturn]] void refuse_to_start(const Error& error);

/// From now on, SIGINT and SIGTERM only set the number that this returns.
const std::atomic<int>& catch_stop_signals();

/// `chosen`, or a new folder under runs/ for `command`, with a writable folder for checkpoints.
std::filesystem::path prepare_log_directory(const std::filesystem::path& chosen,
                                            const char* command);
/// Keeps other jobs out, and refuses a `model.onnx` there that the job may not replace. It is a
/// collective, so that no rank goes on if that fails.
LogDirectoryLock lock_log_directory(const Runtime& runtime, const Cluster& cluster,
                                    const std::filesystem::path& logdir);
/// Writes `model.onnx` there, with the weights that `session` has now.
void export_model(const std::filesystem::path& logdir, const Graph& graph, const Session& session,
                  const Signature& signature, const Metadata& metadata = {});
/// Says how to go on, and returns the exit status.
int say_goodbye(Progress& progress, const std::filesystem::path& logdir, std::int64_t step,
                const StopSignal& signal);

}  // namespace troupe::cli
