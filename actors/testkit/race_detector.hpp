#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "kernels/device/backend.hpp"

namespace troupe::detail {

/// Checks, as work is given to a device's streams, that it is right in every order that the device
/// could choose. Each command has a vector clock: for each stream, how many of its commands must
/// have ended before this one can. Two that touch the same bytes, one of them writing, must be
/// ordered. A mistake is thrown as `std::logic_error`.
class RaceDetector {
 public:
  using Stream = kernels::device::Stream;
  using Span = kernels::device::Span;
  using Ticks = std::array<std::int64_t, 3>;

  static constexpr std::size_t number(Stream stream) { return static_cast<std::size_t>(stream); }

  /// Begins a command, to which the calls below then belong.
  Ticks begin(Stream stream, const char* what);
  /// On the device, or pinned on the host.
  void add(Span allocation);
  void remove(const void* allocation);
  void touch(Span span, bool is_write);

  void order(Stream earlier, Stream later);
  /// The host has heard that a command has ended, so all that it does from now on comes later.
  void note_completed(const Ticks& ended);
  /// The host frees pinned memory, which it does at once.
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
    std::array<std::vector<Access>, 3>
        accesses{};  // By stream: those that the host has not heard of.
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
