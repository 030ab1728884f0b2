#pragma once

#include <troupe/dataset.hpp>

#include "io/datasets/sources.hpp"

namespace troupe::detail {

/// A file of rows, or an array of features with its array of labels.
struct Shard {
  DataSource rows;
  Opener labels;
};

struct Catalog {
  std::vector<Shard> train;
  std::vector<Shard> test;
};

/// Finds by their names which files have the training set and the test set, and which arrays the
/// features and the labels. If there is only a test set, it is given as the training set.
Catalog find_shards(const Path& path, const DatasetOptions& options);

}  // namespace troupe::detail
