#include "tests/support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <utility>

#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

bool read_more(int descriptor, std::string& text) {
  std::array<char, 4096> buffer{};
  const ssize_t count = ::read(descriptor, buffer.data(), buffer.size());
  if (count > 0) text.append(buffer.data(), count);
  return count > 0;
}

/// A thread stays listed in /proc for a moment after it has been joined. The kernel's flags, in the
/// ninth field of its stat file, show that it is exiting.
bool is_exiting(const std::string& task) {
  constexpr unsigned pf_exiting = 4;
  std::ifstream stat(task + "/stat");
  std::string skipped;
  std::getline(stat, skipped, ')');
  for (int field = 3; field < 9; ++field) stat >> skipped;
  unsigned flags = 0;
  return !(stat >> flags) || (flags & pf_exiting) != 0;
}

}  // namespace

std::vector<ThreadState> live_threads(std::string_view prefix) {
  std::vector<ThreadState> threads;
  for (const std::string& id : names_in("/proc/self/task")) {
    const std::string task = "/proc/self/task/" + id;
    ThreadState thread{.id = std::stoi(id)};
    std::ifstream status(task + "/status");
    for (std::string key, value; status >> key >> std::ws && std::getline(status, value);) {
      if (key == "Name:") thread.name = value;
      if (key == "State:") thread.asleep = value.starts_with('S');
      if (key.ends_with("ctxt_switches:")) thread.switches += std::stoll(value);
    }
    if (thread.name.starts_with(prefix) && !is_exiting(task)) threads.push_back(thread);
  }
  return threads;
}

std::size_t open_descriptors() { return names_in("/proc/self/fd").size(); }

ScopedEnvironment::ScopedEnvironment(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  ::setenv(name, value.c_str(), 1);
}

ScopedEnvironment::~ScopedEnvironment() {
  if (before_) {
    ::setenv(name_, before_->c_str(), 1);
  } else {
    ::unsetenv(name_);
  }
}

Child::Child(std::vector<std::string> command) {
  // In a build for another CPU, the programs that were built need its emulator.
  const std::vector<std::string> emulator{TROUPE_EMULATOR};
  const auto is_built = [](const std::string& word) { return word.starts_with(TROUPE_BUILD_TREE); };
  if (const auto program = std::ranges::find_if(command, is_built); program != command.end())
    command.insert(program, emulator.begin(), emulator.end());
  std::array<int, 2> out{};
  std::array<int, 2> err{};
  if (::pipe2(out.data(), O_CLOEXEC) != 0 || ::pipe2(err.data(), O_CLOEXEC) != 0) {
    throw std::runtime_error("cannot make a pipe");
  }
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, out[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err[1], STDERR_FILENO);
  const int error = ::posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  ::close(out[1]);
  ::close(err[1]);
  out_ = out[0];
  err_ = err[0];
  if (error != 0) throw std::runtime_error("cannot start " + command[0]);
}

Child::~Child() {
  if (id_ != 0) {
    signal(SIGKILL);
    finish();
  }
  ::close(out_);
  ::close(err_);
}

bool Child::wait_for(std::string_view text) {
  while (exit_.err.find(text) == std::string::npos) {
    if (!read_more(err_, exit_.err)) return false;
  }
  return true;
}

void Child::signal(int number) const {
  if (id_ != 0) ::kill(id_, number);
}

Exit Child::finish() {
  while (read_more(err_, exit_.err) || read_more(out_, exit_.out)) {
  }
  int status = 0;
  if (id_ != 0 && ::waitpid(std::exchange(id_, 0), &status, 0) > 0) {
    exit_.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  return exit_;
}

}  // namespace troupe::test
