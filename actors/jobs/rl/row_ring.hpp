#pragma once

#include <span>
#include <vector>

#include <troupe/queue.hpp>

#include "engine/memory/ledger.hpp"
#include "kernels/core/index.hpp"

namespace troupe::detail {

using kernels::Index;

/// The type of one row of each column.
std::vector<TensorType> row_types(const Record& columns);

/// The storage of a replay buffer: the newest `capacity` rows of some columns, numbered from the
/// oldest. It keeps them in blocks, which it allocates as it fills, and copies before it writes to
/// one that a snapshot still holds.
class RowRing {
 public:
  RowRing(std::vector<TensorType> types, Index capacity, Ledger* ledger = nullptr);

  Index size() const { return size_; }
  std::size_t columns() const { return types_.size(); }
  Index row_bytes() const;

  /// Throws, and changes nothing, unless the rows have the ring's types.
  void add(const Record& rows);
  /// The element of a column of scalars.
  template <class T>
  T at(std::size_t column, Index row) const {
    return *static_cast<const T*>(address(column, row));
  }
  void prefetch(Index row) const {
    for (std::size_t column = 0; column < columns(); ++column)
      __builtin_prefetch(address(column, row));
  }
  Tensor gather(std::size_t column, std::span<const Index> rows) const;
  /// All rows, in pieces from the oldest on, with no copy.
  std::vector<Record> snapshot() const;

 private:
  Index slot_of(Index row) const {
    return oldest_ + row - (oldest_ + row < capacity_ ? 0 : capacity_);
  }
  Index block_of(Index slot) const { return slot >> block_bits_; }
  Index place_of(Index slot) const { return slot - (block_of(slot) << block_bits_); }
  const void* address(std::size_t column, Index row) const {
    const Index slot = slot_of(row);
    return starts_[(block_of(slot) * columns()) + column] + (place_of(slot) * widths_[column]);
  }
  /// Makes the block of `slot` ready to be written, and gives its rows.
  Index prepare_block(Index slot);

  std::vector<TensorType> types_;
  std::vector<Index> widths_;  // The bytes of a row of each column.
  Index capacity_;
  Ledger* ledger_;
  int block_bits_;  // A block has a power of two of rows, so that finding one needs no division.
  std::vector<Record> blocks_;
  std::vector<std::byte*> starts_;  // The memory of each column of each block.
  Index oldest_ = 0;                // The slot of row 0.
  Index size_ = 0;
};

}  // namespace troupe::detail
