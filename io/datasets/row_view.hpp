#pragma once

#include <troupe/dataset.hpp>

#include "engine/memory/ledger.hpp"
#include "io/datasets/permutation.hpp"
#include "io/files/spool.hpp"

namespace troupe::detail {

/// All rows of a data set, end to end. A row is its features and then its label.
struct RowStore {
  explicit RowStore(SpoolOptions options) : bytes(std::move(options)) {}

  Spool bytes;
  TensorType features;
  std::optional<TensorType> label;
  /// A stored class is numbered in order of appearance. This gives its index in the sorted names.
  std::vector<std::int64_t> class_indices;
  std::uint32_t checksum = 0;
};

/// Which of `count` rows `DataRows::split` puts in its second part.
std::vector<bool> rows_split_off(std::int64_t count, double fraction, std::uint64_t seed);

/// Some rows of a store, in some order. It is what a `DataRows` holds.
class RowView {
 public:
  static DataRows range(std::shared_ptr<const RowStore> store, std::int64_t begin,
                        std::int64_t end);
  /// Throws if `rows` is empty.
  static const RowView& of(const DataRows& rows);

  std::int64_t size() const { return size_; }
  std::int64_t feature_bytes() const { return store_->features.bytes(); }
  bool is_in_memory() const { return store_->bytes.is_in_memory(); }
  /// Text that identifies these rows, and is the same on any machine.
  std::string describe() const;
  std::vector<Tensor> gather(std::span<const std::int64_t> rows, Ledger* ledger) const;
  /// Positions `[begin, end)` of the order that `seed` gives.
  DataRows part(std::uint64_t seed, std::int64_t begin, std::int64_t end) const;

 private:
  /// Position `i` of a subset is position `order(begin + i)` of the view that it came from.
  struct Subset {
    Permutation order;
    std::int64_t begin;
  };

  std::int64_t stored_row(std::int64_t position) const;
  DataRows handle() const;

  std::shared_ptr<const RowStore> store_;
  std::int64_t begin_ = 0;
  std::int64_t size_ = 0;
  std::vector<Subset> subsets_;
};

}  // namespace troupe::detail
