#include "engine/memory/bind_memory.hpp"

#include <algorithm>

namespace troupe::detail {

void BindMemory::reset() noexcept {
  for (; last_ != nullptr; last_ = last_->previous) last_->destroy(last_->object);
  entered_ = used_ = room_ = 0;
  next_ = nullptr;
}

void BindMemory::leave_headroom() {
  if (capacity_ < used_ + (used_ / 2)) add_chunk(used_);
}

void BindMemory::add_chunk(std::size_t bytes) {
  // NOLINTNEXTLINE(*-avoid-c-arrays)
  chunks_.push_back({std::make_unique_for_overwrite<std::byte[]>(bytes), bytes});
  capacity_ += bytes;
}

void BindMemory::enter_next_chunk(std::size_t least_bytes) {
  constexpr std::size_t first_bytes = 4096;
  if (entered_ == chunks_.size()) add_chunk(std::max({first_bytes, least_bytes, capacity_}));
  next_ = chunks_[entered_].memory.get();
  room_ = chunks_[entered_++].bytes;
}

}  // namespace troupe::detail
