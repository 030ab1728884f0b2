#include <troupe/detail/emergency.hpp>

#include <array>
#include <functional>
#include <memory_resource>
#include <mutex>
#include <thread>
#include <typeinfo>

#include <troupe/error.hpp>

namespace troupe::detail::emergency {
namespace {

// This is enough for the last messages of some tens of thousands of workers. It takes no physical
// memory until it is used.
std::array<std::byte, std::size_t{8} << 20U> pool_bytes;

struct Reserve {
  std::mutex mutex;
  std::pmr::monotonic_buffer_resource buffer{pool_bytes.data(), pool_bytes.size(),
                                             std::pmr::null_memory_resource()};
  std::pmr::unsynchronized_pool_resource pool{
      {.max_blocks_per_chunk = 16, .largest_required_pool_block = std::size_t{16} << 10U}, &buffer};
  std::exception_ptr bad_alloc = std::make_exception_ptr(std::bad_alloc());
  std::exception_ptr out_of_memory =
      std::make_exception_ptr(Error(Errc::out_of_memory, "an allocation failed"));
};

/// The reserve is never destroyed, since a runtime with static storage may outlive it.
Reserve& reserve() {
  static Reserve& made = *new Reserve;
  return made;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): while there is memory.
[[maybe_unused]] const Reserve& reserve_at_start = reserve();

bool is_over_aligned(std::size_t alignment) { return alignment > __STDCPP_DEFAULT_NEW_ALIGNMENT__; }

}  // namespace

void* allocate(std::size_t bytes, std::size_t alignment) noexcept {
  return retry([&] {
    try {
      return is_over_aligned(alignment) ? ::operator new(bytes, std::align_val_t{alignment})
                                        : ::operator new(bytes);
    } catch (const std::bad_alloc&) {
      const std::lock_guard lock(reserve().mutex);
      return reserve().pool.allocate(bytes, alignment);
    }
  });
}

void deallocate(void* block, std::size_t bytes, std::size_t alignment) noexcept {
  constexpr std::less<> is_before;
  const auto* at = static_cast<const std::byte*>(block);
  if (!is_before(at, pool_bytes.data()) && is_before(at, std::to_address(pool_bytes.end()))) {
    const std::lock_guard lock(reserve().mutex);
    reserve().pool.deallocate(block, bytes, alignment);
  } else if (is_over_aligned(alignment)) {
    ::operator delete(block, std::align_val_t{alignment});
  } else {
    ::operator delete(block);
  }
}

void pause() noexcept { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

std::exception_ptr share(std::exception_ptr error) noexcept {
  if (error && *error.__cxa_exception_type() == typeid(std::bad_alloc)) return reserve().bad_alloc;
  return error;
}

std::exception_ptr out_of_memory() noexcept { return reserve().out_of_memory; }

}  // namespace troupe::detail::emergency
