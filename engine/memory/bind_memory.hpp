#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace troupe::detail {

/// Holds all that binding a plan to shapes makes: its steps, and what their kernels captured.
/// Everything is freed at once, and the memory is kept, so binding again allocates nothing.
class BindMemory final : public std::pmr::memory_resource {
 public:
  BindMemory() = default;
  BindMemory(const BindMemory&) = delete;
  BindMemory& operator=(const BindMemory&) = delete;
  ~BindMemory() override { reset(); }

  /// Constructs an object, which lives until `reset`.
  template <class T, class... Parameters>
  T& make(Parameters&&... parameters) {
    if constexpr (std::is_trivially_destructible_v<T>) {
      return *new (take(sizeof(T), alignof(T))) T(std::forward<Parameters>(parameters)...);
    } else {
      void* note = take(sizeof(Destructor), alignof(Destructor));
      T* object = new (take(sizeof(T), alignof(T))) T(std::forward<Parameters>(parameters)...);
      last_ = new (note) Destructor{[](void* at) { static_cast<T*>(at)->~T(); }, object, last_};
      return *object;
    }
  }

  /// That many value-initialised objects, which live until `reset`.
  template <class T>
    requires std::is_trivially_destructible_v<T>
  std::span<T> array(std::size_t count) {
    T* first = static_cast<T*>(take(count * sizeof(T), alignof(T)));
    std::uninitialized_value_construct_n(first, count);
    return {first, count};
  }

  /// Destroys the objects, the newest first.
  void reset() noexcept;
  /// Makes room for half as much again as is in use, since other shapes may need somewhat more.
  void leave_headroom();

 private:
  struct Destructor {
    void (*destroy)(void*);
    void* object;
    Destructor* previous;
  };
  struct Chunk {
    std::unique_ptr<std::byte[]> memory;  // NOLINT(*-avoid-c-arrays): it must stay untouched.
    std::size_t bytes;
  };

  void* take(std::size_t bytes, std::size_t alignment) {
    while (next_ == nullptr || std::align(alignment, bytes, next_, room_) == nullptr)
      enter_next_chunk(bytes + alignment);
    used_ += bytes;
    room_ -= bytes;
    return std::exchange(next_, static_cast<std::byte*>(next_) + bytes);
  }
  void enter_next_chunk(std::size_t least_bytes);
  void add_chunk(std::size_t bytes);

  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return take(bytes, alignment);
  }
  void do_deallocate(void* /*at*/, std::size_t /*bytes*/, std::size_t /*alignment*/) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::vector<Chunk> chunks_;
  std::size_t entered_ = 0;  // How many of the chunks are in use.
  std::size_t capacity_ = 0;
  std::size_t used_ = 0;
  void* next_ = nullptr;
  std::size_t room_ = 0;
  Destructor* last_ = nullptr;
};

}  // namespace troupe::detail
