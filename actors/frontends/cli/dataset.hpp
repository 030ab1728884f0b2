#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <troupe/dataset.hpp>

namespace troupe::cli {

/// `FASHION_MNIST_DIR`, or else where Debian's dataset-fashion-mnist puts it.
std::filesystem::path fashion_mnist_directory();

/// Calls `read_dataset`, and rewords its errors and notes to name flags in place of options.
Dataset load_dataset(const std::filesystem::path& path, const DatasetOptions& options = {});
/// Throws `UsageError` if there is only one class, or if the labels seldom recur.
void require_classes(const Dataset& data);
/// The value of `--task` for such labels.
const char* task_name(Labels labels);
/// Lines for the user on which files, label and features were taken, and on what was left out.
std::vector<std::string> describe_use(const Dataset& data);

}  // namespace troupe::cli
