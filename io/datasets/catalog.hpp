#pragma once

#include <troupe/dataset.hpp>

#include "io/datasets/sources.hpp"

namespace troupe::detail {

/// A file of rows, or an array of features with its array of labels.
struct Shard {
  DataSource rows;
  DataSource labels;  ///< Its `open` is null if there is no array of labels.
};

/// The files of a data set, by their part in it.
struct Catalog {
  std::vector<Shard> train;
  std::vector<Shard> test;
  std::vector<Shard> validation;  ///< Used if `test` has no labels.
  std::vector<Path> files;        ///< Every file that may have data, used or not.
};

/// Finds by their names which files have the training set and the test set, and which arrays the
/// features and the labels. If there is only a test set, it is given as the training set.
Catalog find_shards(const Path& path, const DatasetOptions& options);

}  // namespace troupe::detail
