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
  std::optional<std::int64_t> max_bytes{};
};

/// Lists, limits and releases the tensors of one device. `Runtime::memory` gives the root scope. A
/// scope's lists, counts, limit and releases include the scopes nested in it. The result of an op
/// belongs to the innermost of its operands' scopes.
///
/// Copies refer to the same scope and may be used from any thread. A scope's arrays are released
/// once its last copy and all the scopes nested in it have been destroyed.
class MemoryScope {
 public:
  /// Makes a new scope inside this one.
  MemoryScope nest(const MemoryScopeOptions& options = {}) const;

  Device device() const noexcept;
  /// The name of the device and of each scope down to this one, joined by slashes.
  const std::string& path() const noexcept;

  /// Makes an array in this scope. The elements are copied, unless `contents` is the only tensor
  /// that refers to them.
  Array array(Tensor contents, std::source_location where = std::source_location::current()) const;
  /// Returns `array` as an array of this scope, so that the results of ops on it belong here too.
  /// If this scope is inside the array's own, the elements are shared. If it is outside or beside
  /// that scope, they are copied, so that releasing the old scope frees its memory.
  Array enter(const Arg& array) const;

  /// Lists every allocation that is still in use, in no particular order.
  std::vector<LiveTensor> tensors() const;
  /// The total size of the allocations that `tensors` lists.
  std::int64_t live_bytes() const;
  /// The highest value that `live_bytes` has had.
  std::int64_t peak_bytes() const;

  /// Releases every array. Ops in flight still get their operands, and a `Tensor` that was read
  /// from an array stays valid. The memory is freed when the last such op or tensor is done with
  /// it.
  void release_all() const { release_all_except({}); }
  /// Like `release_all`, but leaves the arrays in `kept` as they are.
  void release_all_except(const std::vector<Array>& kept) const;

  /// Completes when all earlier ops on this device's arrays have finished, in whichever scope.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_settle(Token&& token = {}) const {
    return detail::initiate<void>(
        endpoint(), "settle", [self = *this](auto& reply) { self.start_settle(reply); },
        std::forward<Token>(token));
  }
  void settle() const;

  /// Frees the buffers that sessions keep for their next runs, and returns the process's free
  /// memory to the operating system.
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
