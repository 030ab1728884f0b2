#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <troupe/dataset.hpp>

namespace troupe::cli {

/// `FASHION_MNIST_DIR`, or else where Debian's dataset-fashion-mnist puts it.
std::filesystem::path fashion_mnist_directory();

/// `read_dataset`, with errors and notes that speak of flags.
Dataset load_dataset(const std::filesystem::path& path, const DatasetOptions& options = {});
/// Throws `UsageError` for labels that a classifier can make nothing of.
void require_classes(const Dataset& data);
/// As `--task` has it.
const char* task_name(Labels labels);
/// Lines on the files, the label and the features that were taken, and on all that was not.
std::vector<std::string> describe_use(const Dataset& data);

}  // namespace troupe::cli
