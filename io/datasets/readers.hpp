#pragma once

#include "io/datasets/catalog.hpp"
#include "io/datasets/collector.hpp"
#include "io/datasets/column_plan.hpp"

// For each format, `plan_` looks through the training files and chooses their columns. Then
// `collect_` gives the collector all rows of a file, by that plan.
namespace troupe::detail {

enum class TableUse : std::uint8_t { training, training_and_test, test };

ColumnPlan plan_tables(std::span<const Shard> shards, RowCollector& collector);
/// Whether a test table has the features, but no column of labels or nothing in it.
bool lacks_labels(const Shard& shard, const ColumnPlan& plan, const DatasetOptions& options);
/// Training tables also give the plan its categories and fill values.
void collect_tables(std::span<const Shard> shards, TableUse use, ColumnPlan& plan,
                    RowCollector& collector);

/// Nothing, if rows of features are taken whole.
std::optional<ColumnPlan> plan_arrays(std::span<const Shard> shards, RowCollector& collector);
/// Without an array of labels, the array must be a matrix, which is read as a table is.
void collect_arrays(const Shard& shard, const ColumnPlan* plan, RowCollector& collector);

/// Nothing, if there is no record.
std::optional<ColumnPlan> plan_examples(std::span<const Shard> shards, RowCollector& collector);
void collect_examples(const Shard& shard, ColumnPlan* plan, RowCollector& collector);

}  // namespace troupe::detail
