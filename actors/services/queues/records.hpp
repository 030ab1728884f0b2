#pragma once

#include <span>

#include <troupe/queue.hpp>

#include "engine/memory/ledger.hpp"
#include "kernels/core/index.hpp"

// Records as rows of tensors.
namespace troupe::detail {

using kernels::Index;

/// The length of the first axis, which all of `columns` must share. There must be at least one.
Index count_rows(const Record& columns);
/// Rows `[begin, end)` of each, without a copy.
Record slice_rows(const Record& columns, Index begin, Index end);
/// One row of each, without that axis, and without a copy.
Record row_of(const Record& columns, Index row);
Record gather_rows(const Record& columns, std::span<const Index> rows, Ledger* ledger);
Record stack_rows(std::span<const Record> records, Ledger* ledger);

/// The rows that one of `parts` ranks or workers takes. The first has some if any has, and a half
/// of a half is a quarter.
inline kernels::Range part_of_batch(kernels::Index rows, kernels::Index parts,
                                    kernels::Index part) {
  return {kernels::ceil_div(rows * part, parts), kernels::ceil_div(rows * (part + 1), parts)};
}

/// Whether a pop failed only because its queue has ended normally. A producer's failure names the
/// worker, whatever its code.
inline bool is_end_of_input(const Error& error) {
  return error.code() == Errc::closed && error.subject().empty();
}

}  // namespace troupe::detail
