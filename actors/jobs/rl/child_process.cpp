#include "actors/jobs/rl/child_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <csignal>
#include <thread>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

// A child's exit takes real time, whatever the runtime's clock.
using RealClock = std::chrono::steady_clock;
constexpr std::chrono::seconds exit_timeout{1};

/// Returns 0, or an error number.
int spawn(pid_t& id, std::vector<std::string>& command, int socket, ChildFiles given) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  // Any of the descriptors may have the number that another is to get, so all move above first.
  const int above = std::max({socket, given.shared, given.input, given.output, 4}) + 1;
  const bool shares = given.shared >= 0;
  ::posix_spawn_file_actions_adddup2(&files, socket, above);
  if (shares) ::posix_spawn_file_actions_adddup2(&files, given.shared, above + 1);
  if (given.input >= 0) ::posix_spawn_file_actions_adddup2(&files, given.input, above + 2);
  if (given.output >= 0) ::posix_spawn_file_actions_adddup2(&files, given.output, STDERR_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, above, 3);
  if (shares) ::posix_spawn_file_actions_adddup2(&files, above + 1, 4);
  if (given.input >= 0) {
    ::posix_spawn_file_actions_adddup2(&files, above + 2, STDIN_FILENO);
  } else {
    ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  ::posix_spawn_file_actions_addclosefrom_np(&files, shares ? 5 : 4);
  ::posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t none;
  ::sigemptyset(&none);
  ::posix_spawnattr_setsigmask(&attributes, &none);  // The runtime's threads block signals.
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  const int error = ::posix_spawnp(&id, words[0], &files, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  return error;
}

/// Waits for the child to exit, but does not reap it, so its process id cannot be reused yet. The
/// result's `si_pid` is 0 if the child still runs at the deadline. There is no result if the
/// program that embeds troupe has reaped the child.
std::optional<siginfo_t> await_exit(pid_t id, RealClock::time_point deadline) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    siginfo_t exit{};
    if (::waitid(P_PID, id, &exit, WEXITED | WNOHANG | WNOWAIT) != 0) return std::nullopt;
    if (exit.si_pid != 0 || RealClock::now() >= deadline) return exit;
  }
}

void reap(pid_t id, RealClock::time_point deadline) {
  if (!await_exit(id, deadline)) return;
  ::kill(-id, SIGKILL);
  ::kill(id, SIGKILL);  // It may have left its group.
  while (::waitpid(id, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

ChildProcess::ChildProcess(const std::shared_ptr<Scheduler>& scheduler,
                           std::vector<std::string> command, ChildFiles files)
    : scheduler_(scheduler), socket_(scheduler->socket_executor()) {
  std::array<int, 2> ends{};
  int error = ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno;
  if (error == 0) {
    const Socket theirs(socket_.get_executor(), {}, ends[1]);
    socket_.assign({}, ends[0]);
    error = spawn(id_, command, ends[1], files);
  }
  if (error != 0) {
    fail(error == ENOENT ? Errc::not_found : Errc::io, "cannot start {}: {}", command[0],
         std::generic_category().message(error));
  }
}

ChildProcess::~ChildProcess() {
  boost::system::error_code ignored;
  std::ignore = socket_.close(ignored);
  const ActionPtr reaping =
      make_action([id = id_, deadline = RealClock::now() + exit_timeout] { reap(id, deadline); });
  try {
    scheduler_->run_blocking(reaping);
  } catch (...) {  // The file thread could not start.
    reaping->run();
  }
}

ChildProcess::Exit ChildProcess::wait() const {
  const std::optional<siginfo_t> exit = await_exit(id_, RealClock::now() + exit_timeout);
  if (!exit || exit->si_pid == 0) return {exit.has_value(), "has closed its socket"};
  const char* how = exit->si_code == CLD_EXITED ? "exited with status" : "was killed by signal";
  return {exit->si_status != 0, fmt::format("{} {}", how, exit->si_status)};
}

}  // namespace troupe::detail
