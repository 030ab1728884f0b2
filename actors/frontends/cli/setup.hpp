#pragma once

#include <troupe/memory_scope.hpp>
#include <troupe/runtime.hpp>

#include "console.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "ranks.hpp"

// What every command needs as it starts: a runtime, a device, and errors that blame the input.
namespace troupe::cli {

/// Returns `prepare()`. An `Error` from it, other than a lack of memory, is taken to be a mistake
/// in the user's input, and becomes a `UsageError`.
template <class Prepare>
auto errors_as_usage(Prepare prepare) {
  try {
    return prepare();
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    throw UsageError(error.description());
  }
}

inline Runtime start_runtime(const ComputeOptions& options) {
  return errors_as_usage(
      [&] { return Runtime({.threads = options.threads, .allow_tf32 = options.allow_tf32}); });
}

/// Call it first, so that a missing GPU is reported before anything is read or written.
inline void open_device(const Runtime& runtime, const ComputeOptions& options) {
  errors_as_usage([&] { return runtime.memory(options.device); });
}

/// Throws `UsageError` if a resumed run was given another value for the setting `what`.
void require_same(std::string_view what, const std::string& saved, const std::string& given);

}  // namespace troupe::cli
