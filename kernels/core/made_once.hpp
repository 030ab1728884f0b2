#pragma once

#include <atomic>

namespace troupe::kernels {

/// What `make`, a lambda, gave the first time that it was passed here. The object is never
/// destroyed, and threads that come at once may each call `make`.
///
/// A local static would do the same under a lock. A child that was forked while another thread held
/// that lock would wait for it forever.
template <class Make>
auto& made_once(Make make) {
  using Made = decltype(make());
  static constinit std::atomic<Made*> shared = nullptr;
  Made* first = shared.load(std::memory_order_acquire);
  if (first != nullptr) return *first;
  auto* const own = new Made(make());
  if (shared.compare_exchange_strong(first, own)) return *own;
  delete own;
  return *first;
}

}  // namespace troupe::kernels
