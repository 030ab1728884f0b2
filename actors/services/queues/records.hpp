#pragma once

#include <span>

#include <troupe/queue.hpp>

#include "engine/memory/ledger.hpp"
#include "kernels/core/index.hpp"

// Converts between single records and batches, whose tensors have a row for each record.
namespace troupe::detail {

using kernels::Index;

/// The length of the first axis. Throws if there is no column, or if the columns differ in length.
Index count_rows(const Record& columns);
/// Rows `[begin, end)` of each column, without a copy.
Record slice_rows(const Record& columns, Index begin, Index end);
/// One row of each column, without the first axis and without a copy.
Record row_of(const Record& columns, Index row);
Record gather_rows(const Record& columns, std::span<const Index> rows, Ledger* ledger);
/// The rows of all `parts`, which differ only in their first axis, one after another.
Tensor concat_rows(std::span<const Tensor> parts);
Record stack_rows(std::span<const Record> records, Ledger* ledger);

/// The rows of a batch that go to number `part` of `parts` ranks or workers.
///
/// The boundaries are rounded up, so part 0 is empty only if the batch is. The parts also nest: the
/// two halves of part 0 of 2 are parts 0 and 1 of 4.
inline kernels::Range part_of_batch(kernels::Index rows, kernels::Index parts,
                                    kernels::Index part) {
  return {kernels::ceil_div(rows * part, parts), kernels::ceil_div(rows * (part + 1), parts)};
}

/// Whether a pop failed only because its queue has ended normally. The code is not enough to tell,
/// because a producer can itself fail with `Errc::closed`. A producer's failure, however, always
/// has the worker as its subject.
inline bool is_end_of_input(const Error& error) {
  return error.code() == Errc::closed && error.subject().empty();
}

}  // namespace troupe::detail
