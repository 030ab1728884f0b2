#pragma once

#include <sys/types.h>

#include <boost/asio/local/stream_protocol.hpp>
#include <string>
#include <vector>

#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// A child process whose descriptor 3 is a socket to this process. The child must exit when that
/// socket is closed.
///
/// It has no standard input, and its standard output goes to our standard error. It is in a process
/// group of its own, so a terminal's Ctrl-C does not reach it, and the job can stop it in order.
class ChildProcess {
 public:
  using Socket = boost::asio::local::stream_protocol::socket;

  /// `command[0]` is looked for on the `PATH`. No shell is involved.
  ChildProcess(const std::shared_ptr<Scheduler>& scheduler, std::vector<std::string> command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Closes the socket. The file thread then gives the child a second to exit, kills its group, and
  /// reaps it.
  ~ChildProcess();

  Socket& socket() { return socket_; }
  /// How the child ended, such as "was killed by signal 9". Call it once the child has closed its
  /// socket. It blocks for up to a second.
  std::string describe_exit() const;

 private:
  std::shared_ptr<Scheduler> scheduler_;
  Socket socket_;
  pid_t id_ = 0;
};

}  // namespace troupe::detail
