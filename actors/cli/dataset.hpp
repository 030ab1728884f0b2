#pragma once

#include <filesystem>
#include <string>

#include <troupe/dataset.hpp>

namespace troupe::cli {

/// `FASHION_MNIST_DIR`, or else where Debian's dataset-fashion-mnist puts it.
std::filesystem::path fashion_mnist_directory();

/// `read_dataset`, with errors that speak of flags.
Dataset load_dataset(const std::filesystem::path& path, const DatasetOptions& options = {});
/// Throws `UsageError` for labels that a classifier can make nothing of.
void require_classes(const Dataset& data);
/// Holds out a fifth of the rows if there is no test set. Returns a line on how the data is used.
std::string settle_test_set(Dataset& data, std::uint64_t seed);

}  // namespace troupe::cli
