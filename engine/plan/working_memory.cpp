#include "engine/plan/working_memory.hpp"

#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

bool is_oversized(Index capacity, Index bytes) {
  constexpr Index slack = 1024;
  return capacity > (2 * bytes) + slack;
}

}  // namespace

// Something that has grown once, such as a cache of keys, will grow again. Pages that are never
// touched cost nothing, except under a limit.
Index WorkingMemory::with_headroom(Index bytes) const {
  return is_limited() ? bytes : bytes + (bytes / 4);
}

void* WorkingMemory::grow(Index bytes) {
  const Index capacity = arena_bytes_ > 0 ? with_headroom(bytes) : bytes;
  arena_ = {};
  arena_data_ = nullptr;
  arena_bytes_ = 0;
  arena_ = allocate_tensor({u8, {capacity}}, ledger_, {"intermediate results"});
  arena_bytes_ = capacity;
  return arena_data_ = mutable_data(arena_);
}

WorkingMemory::Entry* WorkingMemory::find_free(Index bytes) {
  const bool must_suit = callers_keep_results_ || is_limited();
  Entry* best = nullptr;
  for (Entry& entry : entries_) {
    if (entry.capacity < bytes || (best != nullptr && best->capacity <= entry.capacity) ||
        (must_suit && is_oversized(entry.capacity, bytes)) || !is_exclusive(entry.tensor))
      continue;
    best = &entry;
  }
  return best;
}

WorkingMemory::Entry& WorkingMemory::add(const TensorType& type, const Node& origin) {
  const auto is_free = [](const Entry& entry) { return is_exclusive(entry.tensor); };
  if (is_limited()) std::erase_if(entries_, is_free);
  // The new buffer replaces the largest one that was too small.
  const auto replaced = std::ranges::max_element(entries_, {}, [&](const Entry& entry) {
    return entry.capacity < type.bytes() && is_free(entry) ? entry.capacity : -1;
  });
  Index capacity = type.bytes();
  if (replaced != entries_.end() && replaced->capacity < capacity && is_free(*replaced)) {
    entries_.erase(replaced);
    capacity = with_headroom(capacity);
  }
  Tensor tensor = allocate_tensor(capacity == type.bytes() ? type : TensorType{u8, {capacity}},
                                  ledger_, origin.as_origin());
  return entries_.emplace_back(Entry{PooledTensor(std::move(tensor)), capacity, &origin, runs_});
}

Tensor WorkingMemory::take(const TensorType& type, const Node& origin) {
  if (results_ledger_ != nullptr) return allocate_tensor(type, results_ledger_, origin.as_origin());
  Entry* entry = next_ < entries_.size() ? &entries_[next_] : nullptr;
  if (entry == nullptr || entry->origin != &origin || !is_exclusive(entry->tensor) ||
      entry->tensor.type() != type) {
    entry = find_free(type.bytes());
    if (entry == nullptr) entry = &add(type, origin);
    if (entry->origin != &origin || entry->tensor.type() != type)
      reuse_as(entry->tensor, type, origin.as_origin());
    entry->origin = &origin;
  }
  entry->last_run = runs_;
  next_ = static_cast<std::size_t>(entry - entries_.data()) + 1;
  return entry->tensor;
}

// A result that is fed to the next run is still held when that run ends, so it gets one more run.
void WorkingMemory::end_run() noexcept {
  std::erase_if(entries_, [&](const Entry& entry) {
    if (entry.last_run + 2 > runs_ || is_exclusive(entry.tensor)) return false;
    callers_keep_results_ |= is_oversized(entry.capacity, entry.tensor.type().bytes());
    return true;
  });
  next_ = 0;
  ++runs_;
}

void WorkingMemory::make_room() noexcept {
  arena_ = {};
  arena_bytes_ = 0;
  std::erase_if(entries_, [](const Entry& entry) { return is_exclusive(entry.tensor); });
}

void WorkingMemory::keep_only_for(std::pair<const void*, std::size_t> run_kind) noexcept {
  if (is_limited() && (run_kind != kept_for_ || runs_ != kept_until_)) make_room();
  kept_for_ = run_kind;
  kept_until_ = runs_ + 1;
}

Index WorkingMemory::bytes() const {
  Index total = arena_bytes_;
  for (const Entry& entry : entries_) total += entry.capacity;
  return total;
}

}  // namespace troupe::detail
