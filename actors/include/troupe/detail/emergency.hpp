#pragma once

#include <cstddef>
#include <exception>
#include <new>
#include <vector>

// Allocation that cannot fail. When memory runs out, requests must still be answered and actors
// stopped, often from destructors and other code that cannot throw. Such code allocates here.
namespace troupe::detail::emergency {

/// Allocates from the heap or, if that is full, from a fixed reserve. If both are full, it waits
/// until one of them has room.
void* allocate(std::size_t bytes, std::size_t alignment) noexcept;
void deallocate(void* block, std::size_t bytes, std::size_t alignment) noexcept;
/// Sleeps for a moment, so that other threads can free memory.
void pause() noexcept;

template <class T>
struct Allocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name.

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*other*/) noexcept {}

  // NOLINTBEGIN(bugprone-sizeof-expression): `T` may well be a pointer.
  T* allocate(std::size_t count) noexcept {
    return static_cast<T*>(emergency::allocate(count * sizeof(T), alignof(T)));
  }
  void deallocate(T* block, std::size_t count) noexcept {
    emergency::deallocate(static_cast<void*>(block), count * sizeof(T), alignof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)

  friend bool operator==(const Allocator&, const Allocator&) noexcept { return true; }
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

/// A base that gives `T`, a final class, a `new` that cannot fail.
template <class T>
struct Allocated {  // NOLINT(bugprone-crtp-constructor-accessibility): it has no state.
  static void* operator new(std::size_t /*bytes*/) { return Allocator<T>().allocate(1); }
  static void operator delete(void* block) { Allocator<T>().deallocate(static_cast<T*>(block), 1); }
};

/// Calls `attempt` until it does not run out of memory. It is for Asio, which takes no allocator
/// through a polymorphic executor.
template <class Attempt>
auto retry(Attempt attempt) {
  while (true) {
    try {
      return attempt();
    } catch (const std::bad_alloc&) {
      pause();
    }
  }
}

/// Returns `error`, but replaces any `std::bad_alloc` by one shared instance. With the heap full,
/// the C++ library takes exceptions from a small pool, and aborts if too many are alive at once.
std::exception_ptr share(std::exception_ptr error) noexcept;
/// An `Errc::out_of_memory` that was made in advance.
std::exception_ptr out_of_memory() noexcept;

/// Returns the `Error` that `make()` builds, or `out_of_memory()` if building it throws.
template <class Make>
std::exception_ptr error_from(Make make) noexcept {
  try {
    return std::make_exception_ptr(make());
  } catch (...) {
    return out_of_memory();
  }
}

}  // namespace troupe::detail::emergency
