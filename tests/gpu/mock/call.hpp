#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <source_location>

/// Starts the definition of one of NVIDIA's functions, which must agree with its header.
#define TROUPE_MOCK extern "C" __attribute__((visibility("default")))

// A mock of NVIDIA's libraries, with one GPU. What a correct program can meet, such as a lack of
// memory, is a status. Misuse aborts, since callers are free to ignore a status, and so does what
// is not mocked.
namespace troupe::mock {

/// Aborts with `complaint` and the name of the current call, unless `holds`.
void require(bool holds, const char* complaint);

/// The one `T`. It is never destroyed, since calls and work may go on while the process exits.
template <class T>
T& the() {
  static T* const one = new T();
  return *one;
}

/// What a call needs of its thread. Without a `pushed_context`, CUDA's runtime falls back on device
/// 0, which would hide the mistake until there is a second GPU. The mock insists on it.
enum class Needs : std::uint8_t { nothing, context, pushed_context };

/// Lasts for one call of the API, and holds `the<std::mutex>()`, which guards all state.
class Call {
 public:
  explicit Call(Needs needs = Needs::pushed_context,
                std::source_location where = std::source_location::current());

 private:
  std::unique_lock<std::mutex> lock_;
};

bool has_pushed_context();
/// From now on, this thread may make no calls.
void become_driver_thread();
/// Gives `status`, and keeps it for `cudaGetLastError` if it is a failure.
cudaError_t noted(cudaError_t status);

template <class T>
using Handles = std::map<const void*, std::unique_ptr<T>>;

template <class T, class Handle>
void create(Handle* handle, T object = {}) {
  require(handle != nullptr, "there is nowhere to put the handle");
  auto owned = std::make_unique<T>(std::move(object));
  *handle = reinterpret_cast<Handle>(owned.get());
  the<Handles<T>>()[*handle] = std::move(owned);
}

template <class T>
T& find(const void* handle) {
  const auto found = the<Handles<T>>().find(handle);
  require(found != the<Handles<T>>().end(), "a handle is null, destroyed or of another kind");
  return *found->second;
}

template <class T>
void destroy(const void* handle) {
  find<T>(handle);
  the<Handles<T>>().erase(handle);
}

/// The nearest number with 10 bits of fraction.
inline float round_to_tf32(float x) {
  if (!std::isfinite(x)) return x;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000U) & ~0x1FFFU);
}

/// How cuBLAS and cuDNN store a result. With a `beta` of 0, the old value is not read.
template <class T>
struct Blend {
  T alpha;
  T beta;

  void store(T result, T& to) const {
    to = beta == 0 ? alpha * result : (alpha * result) + (beta * to);
  }
};

/// Reads the factors, which is done when the call is made.
template <class T>
Blend<T> read_blend(const void* alpha, const void* beta) {
  require(alpha != nullptr && beta != nullptr, "alpha or beta is null");
  return {*static_cast<const T*>(alpha), *static_cast<const T*>(beta)};
}

}  // namespace troupe::mock
