#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include <troupe/array.hpp>
#include <troupe/device.hpp>
#include <troupe/parent.hpp>

namespace troupe {
namespace detail {
class ScopeGraph;
}  // namespace detail

struct MemoryScopeOptions {
  std::string name = "scope";
  /// An allocation that would take `live_bytes` past this fails with `Errc::out_of_memory`.
  std::optional<std::int64_t> max_bytes;
};

/// Lists, limits and releases the tensors of one device. `Runtime::memory` gives the root, and all
/// that a scope does covers the scopes nested in it. An op's result joins the innermost scope among
/// its operands'. Copies refer to the same scope and may be used from any thread. When the last
/// copy, and the last scope inside it, have gone, its arrays are released.
class MemoryScope {
 public:
  /// A new scope inside this one.
  MemoryScope nest(const MemoryScopeOptions& options = {}) const;

  Device device() const noexcept;
  /// The device's name and the scopes', with slashes between them.
  const std::string& path() const noexcept;

  /// An array in this scope. The elements are copied, unless `contents` is their only handle.
  Array array(Tensor contents, std::source_location where = std::source_location::current()) const;
  /// `array` in this scope, so that the results of ops on it are too. Going inward shares the
  /// elements. Going outward or sideways copies them, so the copy outlasts the old scope.
  Array enter(const Arg& array) const;

  /// Every allocation that something still holds, in no order.
  std::vector<LiveTensor> tensors() const;
  /// The size of those allocations.
  std::int64_t live_bytes() const;
  /// The most that `live_bytes` has been.
  std::int64_t peak_bytes() const;

  /// Releases every array. Ops in flight still get their operands, and a `Tensor` that was read
  /// stays valid: each allocation is freed when the last of those lets go.
  void release_all() const { release_all_except({}); }
  /// The same, but for `kept`.
  void release_all_except(const std::vector<Array>& kept) const;

  /// Completes when the ops on this device's arrays that were called before it have finished.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_settle(Token&& token = {}) const {
    return detail::initiate<void>(
        endpoint(), "settle", [self = *this](auto& reply) { self.start_settle(reply); },
        std::forward<Token>(token));
  }
  void settle() const;

  /// Frees what sessions keep for their next runs, and returns the process's free memory to the
  /// system.
  void trim() const;

 private:
  friend Runtime;
  friend detail::ScopeGraph;
  explicit MemoryScope(std::shared_ptr<detail::ScopeGraph> graph) : graph_(std::move(graph)) {}
  std::shared_ptr<detail::Endpoint> endpoint() const;
  void start_settle(detail::Reply<void>& reply) const;

  std::shared_ptr<detail::ScopeGraph> graph_;
};

}  // namespace troupe
