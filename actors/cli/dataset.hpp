#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <troupe/tensor.hpp>

namespace troupe::cli {

struct Split {
  Tensor features;  ///< One row for each example.
  Tensor labels;    ///< Integer classes.

  std::int64_t rows() const { return labels.size(); }
};

struct Dataset {
  Split train;
  Split test;
  std::int64_t classes = 0;
};

/// The last part of `path`.
std::string lower_case_name(const std::filesystem::path& path);

/// `FASHION_MNIST_DIR`, or else where Debian's dataset-fashion-mnist puts it.
std::filesystem::path fashion_mnist_directory();

/// Reads a folder of four IDX files, named like MNIST's. Throws `UsageError` or `Error`.
Dataset load_dataset(const std::filesystem::path& directory);

}  // namespace troupe::cli
