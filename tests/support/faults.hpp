#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>

// The linker sends the test program's own calls of write, fsync, rename and getpid through here.
namespace troupe::test {

/// While a `FaultyDisk` lives, each write to a file calls `grant` with its size, and writes as many
/// bytes as `grant` returns. Each sync and rename calls `grant(1)`. If `grant` returns 0, the call
/// fails with ENOSPC.
class FaultyDisk {
 public:
  using Grant = std::function<std::size_t(std::size_t wanted)>;

  explicit FaultyDisk(Grant grant);
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;
  ~FaultyDisk();

 private:
  Grant grant_;
};

/// Makes `getpid` return `id` for the rest of this process's life.
void pretend_process_id(pid_t id);

/// Calls `body` in a copy of this process, which must have no other thread. Returns the exit
/// status: 0 if `body` returned, and 1 if it threw.
int in_child_process(const std::function<void()>& body);

}  // namespace troupe::test
