#pragma once

#include "io/datasets/catalog.hpp"
#include "io/datasets/collector.hpp"
#include "io/datasets/column_plan.hpp"

// Each `DataFormat` has a file `from_*.cpp` with two functions, which dataset.cpp calls. `plan_*`
// looks through the training files and chooses their features and their label. `collect_*` then
// follows that plan to give the collector every row of a file.
namespace troupe::detail {

/// Which sets the rows of a table go to.
enum class TableUse : std::uint8_t { training, training_and_test, test };

ColumnPlan plan_tables(std::span<const Shard> shards, RowCollector& collector);
/// Whether a test table has the features, but its column of labels is absent or empty.
bool lacks_labels(const Shard& shard, const ColumnPlan& plan, const DatasetOptions& options);
/// Training tables also give the plan its categories and fill values.
void collect_tables(std::span<const Shard> shards, TableUse use, ColumnPlan& plan,
                    RowCollector& collector);

/// Gives no plan if the rows of features are taken whole.
std::optional<ColumnPlan> plan_arrays(std::span<const Shard> shards, RowCollector& collector);
/// Without an array of labels, the array must be a matrix, and is read like a table.
void collect_array(const Shard& shard, const ColumnPlan* plan, RowCollector& collector);

/// Gives no plan if the files have no record.
std::optional<ColumnPlan> plan_examples(std::span<const Shard> shards, RowCollector& collector);
void collect_examples(const Shard& shard, ColumnPlan& plan, RowCollector& collector);

}  // namespace troupe::detail
