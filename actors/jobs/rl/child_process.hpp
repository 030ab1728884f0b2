#pragma once

#include <sys/types.h>

#include <boost/asio/local/stream_protocol.hpp>
#include <string>
#include <vector>

#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// Descriptors of this process that a child gets, unless they are negative.
struct ChildFiles {
  int shared = -1;  ///< It becomes the child's descriptor 4.
  int input = -1;   ///< It is the child's standard input.
  int output = -1;  ///< It takes the child's standard output and error.
};

/// A child process whose descriptor 3 is a socket to this process. The child must exit when that
/// socket is closed.
///
/// By default it has no standard input, and its output goes to our standard error. It is in a
/// process group of its own, so a terminal's Ctrl-C does not reach it, and the job can stop it in
/// order.
class ChildProcess {
 public:
  using Socket = boost::asio::local::stream_protocol::socket;

  /// `command[0]` is looked for on the `PATH`. No shell is involved.
  ChildProcess(const std::shared_ptr<Scheduler>& scheduler, std::vector<std::string> command,
               ChildFiles files = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Closes the socket. The file thread then gives the child a second to exit, kills its group, and
  /// reaps it.
  ~ChildProcess();

  Socket& socket() { return socket_; }

  struct Exit {
    /// False also if the program that embeds troupe has reaped the child, and its status is lost.
    bool has_failed = false;
    std::string description;  ///< Such as "was killed by signal 9".
  };
  /// How the child ended. Call it once the child has closed its socket. It blocks for up to a
  /// second.
  Exit wait() const;

 private:
  std::shared_ptr<Scheduler> scheduler_;
  Socket socket_;
  pid_t id_ = 0;
};

}  // namespace troupe::detail
