#pragma once

#include <troupe/rl/tasks.hpp>

#include "actors/core/scheduler/threads.hpp"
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
  GymProcess(const GymProcess&) = delete;
  GymProcess& operator=(const GymProcess&) = delete;
  ~GymProcess();

  /// Gives the answer's body, or throws what the adapter reports.
  Task<std::string> ask(Request request, std::uint64_t seed = 0);
  /// The file that the adapter lays its arrays out in, at the first reset.
  MemoryFile& memory() { return memory_; }

 private:
  Task<> receive(boost::asio::mutable_buffer rest);

  Worker self_;
  std::string id_;
  std::string python_;
  MemoryFile memory_;
  std::shared_ptr<ChildProcess> child_;
  // On one CPU, the child runs only while this process does not. A wait on the socket thread then
  // overlaps nothing, and adds a third context switch to each step. So the socket is taken from
  // that thread, and while answers come quickly, the worker waits for them where it is.
  int socket_;
  bool is_on_one_cpu_ = is_confined_to_one_cpu();
  bool answers_quickly_ = false;
};

}  // namespace troupe::detail
