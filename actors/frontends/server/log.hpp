#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace troupe::server {

/// `text` as one line of printable ASCII, with `\xNN` for a backslash and for any other byte. What
/// follows the first `most` bytes is replaced by "...".
std::string escaped(std::string_view text, std::size_t most = 2000);

/// Writes lines to a file descriptor, on a thread of its own, so that a reader who has stopped
/// reading holds nothing up. Lines that find no room are dropped, and a later line says how many.
/// It may be used from any thread.
class Log {
 public:
  explicit Log(int descriptor);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  /// Waits until every line is written, even if the log is not open, but for at most a second.
  ~Log();

  /// Until this is called, lines are only kept. `first_line` goes before them, as it is.
  void open(std::string_view first_line);
  /// Escapes `line`, and adds it.
  void write(std::string_view line);
  /// Whether a line that clients can cause may be written now. They get 2,000 lines at once, and
  /// then 100 a second, so that they cannot fill a disk quickly. A refusal counts as a dropped
  /// line.
  bool admits_client_line();
  /// Drops the lines that have not been written.
  void discard();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace troupe::server
