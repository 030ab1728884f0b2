#pragma once

#include "io/datasets/collector.hpp"
#include "io/files/stream.hpp"

// Each of these gives the collector all rows of a file.
namespace troupe::detail {

void collect_table(const Opener& open, RowCollector& collector);
/// Without `labels`, the array must be a matrix, which is read as a table is.
void collect_arrays(const Opener& features, const Opener& labels, RowCollector& collector);
void collect_examples(const Opener& open, RowCollector& collector);

}  // namespace troupe::detail
