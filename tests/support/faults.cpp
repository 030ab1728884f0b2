#include "tests/support/faults.hpp"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <stdexcept>
#include <utility>

namespace troupe::test {
namespace {

std::atomic<const FaultyDisk::Grant*> current_grant = nullptr;
std::atomic<pid_t> pretended_id = 0;

std::size_t granted(std::size_t wanted) {
  const FaultyDisk::Grant* grant = current_grant;
  const std::size_t count = grant != nullptr ? (*grant)(wanted) : wanted;
  if (count == 0) errno = ENOSPC;
  return count;
}

bool is_own_file(int descriptor) {
  struct stat status{};
  return descriptor > STDERR_FILENO && ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

FaultyDisk::FaultyDisk(Grant grant) : grant_(std::move(grant)) { current_grant = &grant_; }
FaultyDisk::~FaultyDisk() { current_grant = nullptr; }

void pretend_process_id(pid_t id) { pretended_id = id; }

int in_child_process(const std::function<void()>& body) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(50);  // So that the child cannot outlive the test.
    try {
      body();
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  int status = 0;
  if (child < 0 || ::waitpid(child, &status, 0) < 0) throw std::runtime_error("cannot fork");
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

ssize_t __real_write(int descriptor, const void* data, std::size_t size);
int __real_fsync(int descriptor);
int __real_rename(const char* from, const char* to);
pid_t __real_getpid();

ssize_t __wrap_write(int descriptor, const void* data, std::size_t size) {
  if (size == 0 || !is_own_file(descriptor)) return __real_write(descriptor, data, size);
  const std::size_t count = granted(size);
  return count > 0 ? __real_write(descriptor, data, count) : -1;
}

int __wrap_fsync(int descriptor) { return granted(1) > 0 ? __real_fsync(descriptor) : -1; }

int __wrap_rename(const char* from, const char* to) {
  return granted(1) > 0 ? __real_rename(from, to) : -1;
}

pid_t __wrap_getpid() { return pretended_id != 0 ? pretended_id.load() : __real_getpid(); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace troupe::test
