#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "kernels/device/backend.hpp"

namespace troupe::detail {

/// Finds data races between the streams of a simulated GPU. It checks each command as it is issued,
/// so it finds a race whichever order the commands then run in.
///
/// Each command has a vector clock, which says for each stream how many of that stream's commands
/// must have ended before this one can. If two commands touch the same bytes and at least one
/// writes, their clocks must order them. A race, or a use of freed memory, is thrown as
/// `std::logic_error`.
class RaceDetector {
 public:
  using Stream = kernels::device::Stream;
  using Span = kernels::device::Span;
  using Ticks = std::array<std::int64_t, 3>;

  static constexpr std::size_t number(Stream stream) { return static_cast<std::size_t>(stream); }

  /// Begins a command, and returns its clock. Later calls of `touch` and `remove` belong to that
  /// command.
  Ticks begin(Stream stream, const char* what);
  /// Registers an allocation of device memory or of pinned host memory.
  void add(Span allocation);
  void remove(const void* allocation);
  void touch(Span span, bool is_write);

  /// Makes the future commands of `later` wait for the commands that `earlier` has so far.
  void order(Stream earlier, Stream later);
  /// The host has been told that the command with the clock `ended` is complete. Everything that
  /// the host does from now on is ordered after that command.
  void note_completed(const Ticks& ended);
  /// Records a free of pinned memory. The host does that at once, and not in a stream.
  void remove_now(const void* allocation);

 private:
  struct Access {
    Span span;
    bool is_write;
    std::int64_t tick;
    const char* what;
  };
  struct Allocation {
    kernels::Index bytes;
    // For each stream, the accesses that the host does not yet know to be complete.
    std::array<std::vector<Access>, 3> accesses{};
  };

  Allocation& find(Span span);
  void require_order(Allocation& allocation, Span span, bool is_write, const Ticks& after) const;

  std::map<const std::byte*, Allocation> allocations_;
  std::array<Ticks, 3> streams_{};
  Ticks host_{};
  Stream stream_ = Stream::compute;
  const char* what_ = "";
};

}  // namespace troupe::detail
