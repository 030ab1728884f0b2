#pragma once

#include <memory>

#include <troupe/async.hpp>
#include <troupe/graph.hpp>

namespace troupe {
namespace detail {
struct TapeData;
}

/// A value that is computed eagerly, with no graph and no session. `MemoryScope::array` makes an
/// array, and every op on arrays returns another. Copies may be used from any thread.
///
/// Calling an op checks the shapes and returns, and the runtime's threads compute the result later.
/// If that computation fails, the error is reported by reading the result, or any array computed
/// from it.
///
/// At most `RuntimeOptions::max_array_ops` ops are in flight. At that limit, a call of one more op
/// blocks if it is made on one of your own threads. A thread of the runtime must not block, so it
/// computes earlier ops instead. It throws `Errc::overloaded` if there is nothing to compute,
/// because every op in flight is waiting for an asynchronous op or for a GPU.
class Array : public Value {
 public:
  Array() = default;
  /// Throws if `value` belongs to a graph, and so is not an array.
  Array(const Value& value);

  /// Whether the array's scope has released it. Reading a released array, or using it in an op,
  /// throws `Errc::released`.
  bool is_released() const;

  /// Waits for the contents and returns them. On the CPU they are not copied. The tensor stays
  /// valid even after the array is released.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_read(Token&& token = {}) const {
    return detail::initiate<Tensor>(
        endpoint(), "read", [self = *this](auto& reply) { self.start_read(reply); },
        std::forward<Token>(token));
  }
  Tensor read() const;

 private:
  std::shared_ptr<detail::Endpoint> endpoint() const;
  void start_read(detail::Reply<Tensor>& reply) const;
};

/// Records ops so that `gradients` works on arrays, like TensorFlow's `GradientTape`. It records
/// the ops on the arrays that it watches, and on every array computed from those.
///
/// A tape keeps all of these arrays alive until its last copy is destroyed, so make a new tape for
/// each training step. An op cannot take operands from two different tapes while both exist.
class Tape {
 public:
  Tape();

  /// Returns a watched array with the contents of `array`. Compute from the returned array, and
  /// take gradients with respect to it.
  Array watch(const Array& array) const;

 private:
  std::shared_ptr<detail::TapeData> data_;
};

}  // namespace troupe
