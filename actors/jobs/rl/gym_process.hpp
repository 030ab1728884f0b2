#pragma once

#include <troupe/rl/tasks.hpp>

#include "actors/jobs/rl/child_process.hpp"
#include "actors/jobs/rl/memory_file.hpp"

namespace troupe::detail {

/// Runs gym_adapter.py in a child process, and exchanges messages with it. troupe_gym/serve.py
/// describes the requests and their answers.
class GymProcess {
 public:
  enum class Request : std::uint8_t { reset = 'R', step = 'S', render = 'V' };

  /// `options.python` must be set.
  GymProcess(const Worker& self, const std::string& id, const rl::GymnasiumOptions& options,
             std::int64_t count);

  /// Gives the answer's body, or throws what the adapter reports.
  Task<std::string> ask(Request request, std::uint64_t seed = 0);
  /// The file that the adapter lays its arrays out in, at the first reset.
  MemoryFile& memory() { return memory_; }

 private:
  Task<> report(boost::system::error_code error);

  Worker self_;
  std::string id_;
  std::string python_;
  MemoryFile memory_;
  std::shared_ptr<ChildProcess> child_;
};

}  // namespace troupe::detail
