#pragma once

#include <vector>

#include "engine/graph/node.hpp"

namespace troupe::detail {

/// The memory that one run at a time works in, for any plan and any shapes. It grows to the largest
/// run so far, so that later runs allocate nothing.
class WorkingMemory {
 public:
  /// `ledger` is charged for all of it, unless it is null.
  explicit WorkingMemory(Ledger* ledger) : ledger_(ledger) {}

  /// The memory for the intermediate results of a block. Its contents last until the next call.
  void* arena(Index bytes) { return arena_ && bytes <= arena_bytes_ ? arena_data_ : grow(bytes); }
  /// A tensor with undefined elements, for a value that outlives its block. Once nobody holds it
  /// any more, its memory is used again.
  Tensor take(const TensorType& type, const Node& origin);
  /// Lets go of the tensors that callers have kept for over a run.
  void end_run() noexcept;

  /// Under a memory limit, frees the arena and all that nobody holds, and returns true. What is only
  /// kept for later runs must never be the reason for a refusal.
  bool make_room() noexcept;

  /// How much memory it keeps.
  Index bytes() const;

 private:
  struct Entry {
    Tensor tensor;
    Index capacity;
    const Node* origin;  // It is only compared, and may be gone.
    std::uint64_t last_run;
  };

  bool is_limited() const { return ledger_ != nullptr && ledger_->is_limited(); }
  void* grow(Index bytes);
  /// What to allocate for `bytes`, in place of a buffer that was too small.
  Index with_headroom(Index bytes) const;
  Entry* find_free(Index bytes);
  Entry& add(const TensorType& type, const Node& origin);

  Ledger* ledger_;
  Tensor arena_;
  void* arena_data_ = nullptr;
  Index arena_bytes_ = 0;
  std::vector<Entry> entries_;
  std::size_t next_ = 0;  // A steady run takes the entries in order.
  std::uint64_t runs_ = 0;
  /// Whether a caller has kept a small result that was in a large buffer. A caller who kept many
  /// would waste much memory, so from then on a result gets only a buffer that suits it.
  bool callers_keep_results_ = false;
};

}  // namespace troupe::detail
