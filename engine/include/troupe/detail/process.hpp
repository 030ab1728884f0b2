#pragma once

#include <atomic>
#include <memory>
#include <new>
#include <utility>

// A forked child inherits its parent's objects, but not the parent's threads. A lock that one of
// those threads held at the fork stays locked for ever, so the child may neither use nor destroy an
// object that those threads shared.
namespace troupe::detail {

/// How many forks lie between this process and the one that loaded troupe.
extern std::atomic<int> fork_depth;

/// Remembers the process in which an object was made.
class Process {
 public:
  /// Whether the calling process is a forked child of the one that made the object.
  bool is_inherited() const noexcept {
    return depth_ != fork_depth.load(std::memory_order_relaxed);
  }
  /// Throws `Errc::unavailable` if the object `is_inherited`.
  void require_own() const {
    if (is_inherited()) [[unlikely]] {
      refuse();
    }
  }

 private:
  [[noreturn]] static void refuse();

  int depth_ = fork_depth.load(std::memory_order_relaxed);
};

/// Leaks this reference to an inherited object, so that its destructor never runs.
template <class T>
void abandon(std::shared_ptr<T> object) noexcept {
  alignas(std::shared_ptr<T>) unsigned char never_destroyed[sizeof object];  // NOLINT(*-c-arrays)
  ::new (static_cast<void*>(never_destroyed)) std::shared_ptr<T>(std::move(object));
}

}  // namespace troupe::detail
