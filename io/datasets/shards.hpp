#pragma once

#include <troupe/dataset.hpp>

#include "io/datasets/sources.hpp"

// The rules by which several files are one set.
namespace troupe::detail {

/// Removes the files of no bytes. Throws for one that is named as a shard of the others.
void drop_empty_files(std::vector<DataSource>& sources, const DatasetOptions& options);
/// Throws unless the names differ only in numbers. `what` is their part, such as "the labels".
void require_alike(std::span<const DataSource> sources, std::string_view what);
/// Throws unless the names show the files to be shards, with none missing.
void require_complete(std::span<const DataSource> sources, const DatasetOptions& options);
/// For each file of features, the file of labels that has its number.
std::vector<DataSource> paired_by_number(std::span<const DataSource> features,
                                         std::span<const DataSource> labels,
                                         const DatasetOptions& options);

}  // namespace troupe::detail
