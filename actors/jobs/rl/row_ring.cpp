#include "actors/jobs/rl/row_ring.hpp"

#include <bit>
#include <cstring>
#include <numeric>

#include "actors/jobs/rl/spaces.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {

std::vector<TensorType> row_types(const Record& columns) {
  count_rows(columns);
  std::vector<TensorType> types;
  types.reserve(columns.size());
  for (const Tensor& column : columns)
    types.push_back({column.dtype(), sub_shape(column.shape(), 1, column.shape().rank())});
  return types;
}

RowRing::RowRing(std::vector<TensorType> types, Index capacity, Ledger* ledger)
    : types_(std::move(types)), capacity_(capacity), ledger_(ledger) {
  constexpr Index most_block_bytes = Index{1} << 22U;
  for (const TensorType& type : types_) widths_.push_back(type.bytes());
  const Index fitting = std::max<Index>(most_block_bytes / std::max<Index>(row_bytes(), 1), 1);
  block_bits_ = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(fitting))) - 1;
}

Index RowRing::row_bytes() const { return std::reduce(widths_.begin(), widths_.end()); }

Index RowRing::prepare_block(Index slot) {
  const Index number = block_of(slot);
  if (number == std::ssize(blocks_)) {
    Record block;
    for (const TensorType& type : types_) {
      const Shape shape =
          with_rows(std::min(Index{1} << block_bits_, capacity_ - slot), type.shape);
      block.push_back(allocate_tensor({type.dtype, shape}, ledger_, {"replay"}));
    }
    starts_.resize((number + 1) * columns());
    blocks_.push_back(std::move(block));
  }
  for (std::size_t i = 0; i < columns(); ++i) {
    Tensor& column = blocks_[number][i];
    if (!is_exclusive(column))
      column = copy_to_tensor(column.type(), mutable_data(column), ledger_, {"replay"});
    starts_[(number * columns()) + i] = static_cast<std::byte*>(mutable_data(column));
  }
  return blocks_[number][0].shape()[0];
}

void RowRing::add(const Record& rows) {
  const std::vector<TensorType> given = row_types(rows);
  if (given.size() != columns())
    fail(Errc::shape_mismatch, "the replay buffer has {} columns, not {}", columns(), given.size());
  for (std::size_t i = 0; i < columns(); ++i) {
    if (given[i] == types_[i]) continue;
    fail(Errc::shape_mismatch,
         "column {} of the replay buffer has rows of {}, so it cannot take {}", i, types_[i],
         rows[i].type());
  }
  for (Index row = 0, end = rows[0].shape()[0]; row < end;) {
    const Index slot = slot_of(size_);
    const Index count = std::min(end - row, prepare_block(slot) - place_of(slot));
    for (std::size_t i = 0; i < columns(); ++i) {
      kernels::copy_bytes(
          rows[i].bytes().subspan(row * widths_[i], count * widths_[i]),
          starts_[(block_of(slot) * columns()) + i] + (place_of(slot) * widths_[i]));
    }
    row += count;
    if (size_ == capacity_) oldest_ = slot_of(count);
    size_ = std::min(size_ + count, capacity_);
  }
}

Tensor RowRing::gather(std::size_t column, std::span<const Index> rows) const {
  const TensorType& type = types_[column];
  Tensor all = allocate_tensor(rows_of(std::ssize(rows), type), ledger_, {"batch"});
  auto* out = static_cast<std::byte*>(mutable_data(all));
  for (const Index row : rows) {
    std::memcpy(out, address(column, row), widths_[column]);
    out += widths_[column];
  }
  return all;
}

std::vector<Record> RowRing::snapshot() const {
  std::vector<Record> pieces;
  for (Index row = 0; row < size();) {
    const Index slot = slot_of(row);
    const Record& block = blocks_[block_of(slot)];
    const Index at = place_of(slot);
    const Index count = std::min(size() - row, block[0].shape()[0] - at);
    pieces.push_back(slice_rows(block, at, at + count));
    row += count;
  }
  return pieces;
}

}  // namespace troupe::detail
