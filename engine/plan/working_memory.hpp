#pragma once

#include <vector>

#include "engine/graph/node.hpp"
#include "engine/tensor/pooled_tensor.hpp"

namespace troupe::detail {

/// The memory that one run at a time works in, for any plan and any shapes. It grows to the largest
/// run so far, so that later runs allocate nothing.
class WorkingMemory {
 public:
  /// `ledger` is charged for all of it, unless it is null.
  explicit WorkingMemory(Ledger* ledger) : ledger_(ledger) {}
  /// Memory that keeps no results for reuse. Each is allocated in its exact size from
  /// `results_ledger`, which may be a GPU's, and is freed by whoever holds it last.
  WorkingMemory(Ledger* ledger, Ledger& results_ledger)
      : ledger_(ledger), results_ledger_(&results_ledger) {}

  /// The memory for the intermediate results of a block. Its contents last until the next call.
  void* arena(Index bytes) { return bytes <= arena_bytes_ ? arena_data_ : grow(bytes); }
  /// A tensor with undefined elements, for a value that outlives its block. Once nobody holds it
  /// any more, its memory is used again.
  Tensor take(const TensorType& type, const Node& origin);
  /// Lets go of the tensors that callers have kept for over a run.
  void end_run() noexcept;

  /// Returns `allocate()`. What is only kept for later runs must never be the reason for a refusal.
  /// So if that fails under a memory limit, this calls `undo`, frees the arena and all that nobody
  /// holds, and tries once more. Call it only between blocks.
  template <class Allocate, class Undo = void (*)()>
  auto with_room(Allocate allocate, Undo undo = [] {}) {
    try {
      return allocate();
    } catch (const Error&) {
      if (!is_limited()) throw;
    }
    undo();
    make_room();
    return allocate();
  }
  /// Call it before a run that uses variables. The store allocates for such a run, and cannot free
  /// what is kept here. So under a limit, this keeps only what a run of the same plan and shapes,
  /// which `run_kind` identifies, has needed.
  void keep_only_for(std::pair<const void*, std::size_t> run_kind) noexcept;

  /// How much memory it keeps.
  Index bytes() const;

 private:
  struct Entry {
    PooledTensor tensor;
    Index capacity;
    const Node* origin;  // It is only compared, and may be gone.
    std::uint64_t last_run;
  };

  bool is_limited() const { return ledger_ != nullptr && ledger_->is_limited(); }
  void make_room() noexcept;
  void* grow(Index bytes);
  /// What to allocate for `bytes`, in place of a buffer that was too small.
  Index with_headroom(Index bytes) const;
  Entry* find_free(Index bytes);
  Entry& add(const TensorType& type, const Node& origin);

  Ledger* ledger_;
  Ledger* results_ledger_ = nullptr;
  Tensor arena_;
  void* arena_data_ = nullptr;
  Index arena_bytes_ = 0;
  std::vector<Entry> entries_;
  std::size_t next_ = 0;  // A steady run takes the entries in order.
  std::uint64_t runs_ = 0;
  std::pair<const void*, std::size_t> kept_for_;
  std::uint64_t kept_until_ = 0;  // The value of `runs_` after the run of `kept_for_`.
  /// Whether a caller has kept a small result that was in a large buffer. A caller who kept many
  /// would waste much memory, so from then on a result gets only a buffer that suits it.
  bool callers_keep_results_ = false;
};

}  // namespace troupe::detail
