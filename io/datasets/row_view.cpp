#include "io/datasets/row_view.hpp"

#include <cmath>
#include <numeric>
#include <ranges>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe {
namespace detail {
namespace {

Index rows_in_fraction(Index count, double fraction) {
  if (count < 2 || std::isnan(fraction) || fraction <= 0 || fraction >= 1) {
    fail(Errc::invalid_argument,
         "a split needs two rows or more and a fraction between 0 and 1, not {} and {}", count,
         fraction);
  }
  return std::clamp<Index>(std::llround(fraction * static_cast<double>(count)), 1, count - 1);
}

Permutation order_of_split(Index count, std::uint64_t seed, std::size_t earlier_splits) {
  // A shuffle numbers its random streams by epoch, so streams from 2^63 on are free for splits.
  return {count, kernels::RandomStream{seed, (std::uint64_t{1} << 63U) + earlier_splits}};
}

}  // namespace

std::vector<bool> rows_split_off(Index count, double fraction, std::uint64_t seed) {
  const Index taken = rows_in_fraction(count, fraction);
  const Permutation order = order_of_split(count, seed, 0);
  std::vector<bool> is_taken(count);
  for (Index i = 0; i < taken; ++i) is_taken[order(i)] = true;
  return is_taken;
}

DataRows RowView::handle() const {
  DataRows rows;
  rows.view_ = std::make_shared<const RowView>(*this);
  return rows;
}

DataRows RowView::range(std::shared_ptr<const RowStore> store, Index begin, Index end) {
  RowView view;
  view.store_ = std::move(store);
  view.begin_ = begin;
  view.size_ = end - begin;
  return begin == end ? DataRows() : view.handle();
}

const RowView& RowView::of(const DataRows& rows) {
  if (!rows.view_) fail(Errc::invalid_argument, "there are no rows. Has the data no test set?");
  return *rows.view_;
}

DataRows RowView::part(std::uint64_t seed, Index begin, Index end) const {
  RowView view = *this;
  view.subsets_.push_back({order_of_split(size_, seed, subsets_.size()), begin});
  view.size_ = end - begin;
  return view.handle();
}

Index RowView::stored_row(Index position) const {
  for (const Subset& subset : std::views::reverse(subsets_))
    position = subset.order(subset.begin + position);
  return begin_ + position;
}

std::string RowView::describe() const {
  return fmt::format("{} of {}, from row {} of data with checksum {:08x}", size_, store_->features,
                     stored_row(0), store_->checksum);
}

std::vector<Tensor> RowView::gather(std::span<const Index> rows, Ledger* ledger) const {
  std::vector<TensorType> types{store_->features};
  if (store_->label) types.push_back(*store_->label);
  std::vector<Tensor> batch;
  Index row_bytes = 0;
  for (const TensorType& type : types) {
    batch.push_back(
        allocate_tensor({type.dtype, with_rows(std::ssize(rows), type.shape)}, ledger, {"batch"}));
    row_bytes += type.bytes();
  }

  std::vector<std::byte> stored(row_bytes);  // One read gets both parts.
  std::vector<Index> offsets(rows.size());
  std::ranges::transform(rows, offsets.begin(),
                         [&](Index row) { return stored_row(row) * row_bytes; });
  // Shuffled rows are in no cache, and without a prefetch each would be waited for in turn.
  constexpr Index rows_ahead = 4;
  for (Index i = 0; i < std::ssize(rows); ++i) {
    if (i + rows_ahead < std::ssize(rows))
      store_->bytes.prefetch(offsets[i + rows_ahead], row_bytes);
    store_->bytes.read(offsets[i], stored);
    Bytes rest = stored;
    for (std::size_t part = 0; part < types.size(); ++part) {
      const Index size = types[part].bytes();
      kernels::copy_bytes(rest.first(size), kernels::advance(mutable_data(batch[part]), i * size));
      rest = rest.subspan(size);
    }
  }
  if (!store_->class_indices.empty()) {
    for (Index& label : std::span(static_cast<Index*>(mutable_data(batch[1])), rows.size()))
      label = store_->class_indices[label];
  }
  return batch;
}

}  // namespace detail

using namespace detail;

std::int64_t DataRows::size() const noexcept { return view_ ? view_->size() : 0; }

std::vector<Tensor> DataRows::read(std::int64_t begin, std::int64_t end) const {
  if (begin < 0 || end < begin || end > size())
    fail(Errc::invalid_argument, "rows [{}, {}) are not among the {} there are", begin, end,
         size());
  std::vector<Index> rows(end - begin);
  std::iota(rows.begin(), rows.end(), begin);
  return RowView::of(*this).gather(rows, nullptr);
}

std::pair<DataRows, DataRows> DataRows::split(double fraction, std::uint64_t seed) const {
  const Index taken = rows_in_fraction(size(), fraction);
  return {view_->part(seed, taken, size()), view_->part(seed, 0, taken)};
}

}  // namespace troupe
