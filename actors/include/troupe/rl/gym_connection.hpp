#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include <troupe/rl/environment.hpp>
#include <troupe/rl/memory_file.hpp>

// How a worker talks to the Python adapter, troupe_gym, whose serve.py describes the requests and
// their answers. It is here for troupe's Python package, and may change in any release.
namespace troupe::detail {

enum class GymRequest : std::uint8_t { reset = 'R', step = 'S', render = 'V', spaces = 'P' };

/// One worker's connection to its environments.
class GymConnection {
 public:
  virtual ~GymConnection() = default;
  /// Gives the answer's body, or throws what the adapter reports.
  virtual Task<std::string> ask(GymRequest request, std::uint64_t seed) = 0;
};

/// Connects a worker to `count` new environments. The adapter lays its arrays out in the file.
using GymConnector = std::function<std::unique_ptr<GymConnection>(
    const Worker&, std::int64_t count, std::shared_ptr<const MemoryFile>)>;

/// The environments behind `connect`, whose resets all answer with `description`.
rl::EnvironmentSpec gym_environments(std::string name, std::string description,
                                     GymConnector connect);

/// Each connection starts a process of `python`, which unpickles its `sys.path` from `factory`, and
/// then a function that makes the adapter's server.
GymConnector gym_processes(std::string name, std::string python, std::string factory);

/// The innermost `Error::cause` of an exception that was raised in one of `gym_processes`.
struct PythonException : std::runtime_error {
  PythonException(const std::string& text, std::string exception)
      : std::runtime_error(text), pickled(std::make_shared<std::string>(std::move(exception))) {}
  std::shared_ptr<const std::string> pickled;
};

}  // namespace troupe::detail
