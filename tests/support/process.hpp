#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::test {

/// A thread of this process.
struct ThreadState {
  pid_t id = 0;
  std::string name;
  bool asleep = false;
  std::int64_t switches = 0;  ///< How often it has left a CPU.
};

/// The threads of this process whose names start with `prefix`.
std::vector<ThreadState> live_threads(std::string_view prefix = "");
std::size_t open_descriptors();

/// Sets an environment variable. The destructor restores its earlier value.
class ScopedEnvironment {
 public:
  ScopedEnvironment(const char* name, const std::string& value);
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
  ~ScopedEnvironment();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

struct Exit {
  int status = 0;  ///< Negative if a signal ended it.
  std::string out;
  std::string err;
};

/// A child process. The destructor kills it if it is still running. Its standard output must fit in
/// a pipe's buffer.
class Child {
 public:
  explicit Child(std::vector<std::string> command);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits until the child has written `text` to standard error. Returns false if it ends first.
  bool wait_for(std::string_view text);
  const std::string& errors_so_far() const { return exit_.err; }
  pid_t id() const { return id_; }
  void signal(int number) const;
  Exit finish();

 private:
  pid_t id_ = 0;
  int out_ = -1;
  int err_ = -1;
  Exit exit_;
};

}  // namespace troupe::test
