#include "dataset.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "options.hpp"

namespace troupe::cli {
namespace {

/// Turns each `the option "skip_damaged"` into `--skip-damaged`.
std::string with_flags(std::string message) {
  for (const std::string name : {"label", "ignore", "shape", "header", "decimal", "skip_damaged"}) {
    std::string flag = "--" + name;
    std::ranges::replace(flag, '_', '-');
    for (const std::string& phrase : {"the option \"" + name + '"', "The option \"" + name + '"'}) {
      if (const std::size_t at = message.rfind(phrase); at != std::string::npos)
        message.replace(at, phrase.size(), flag);
    }
  }
  return message;
}

}  // namespace

std::filesystem::path fashion_mnist_directory() {
  const char* chosen = std::getenv("FASHION_MNIST_DIR");
  return chosen != nullptr ? chosen : "/usr/share/datasets/fashion-mnist";
}

Dataset load_dataset(const std::filesystem::path& path, const DatasetOptions& options) {
  try {
    return read_dataset(path, options);
  } catch (const Error& error) {
    const bool lacks_default = error.code() == Errc::not_found && path == fashion_mnist_directory();
    throw Error(
        error.code(),
        with_flags(error.message()) +
            (lacks_default ? ". Install Debian's dataset-fashion-mnist, or pass --data" : ""));
  }
}

void require_classes(const Dataset& data) {
  constexpr std::int64_t few_classes = 20;
  const std::int64_t rows = data.train.size() + data.test.size();
  const std::int64_t classes = std::ssize(data.class_names);
  if (classes > 1 && (classes <= few_classes || 2 * classes <= rows)) return;
  throw UsageError(fmt::format(
      "the label \"{}\" has {} in {} rows, and troupe train learns to tell classes apart. If the "
      "classes are in another column, name it with --label",
      data.label, classes == 1 ? "only one value" : fmt::format("{} different values", classes),
      rows));
}

std::string settle_test_set(Dataset& data, std::uint64_t seed) {
  const bool holds_out = data.test.size() == 0;
  if (holds_out) std::tie(data.train, data.test) = data.train.split(0.2, seed);
  return fmt::format(
      "{} rows to train on and {} {}, with classes from \"{}\"{}", data.train.size(),
      data.test.size(), holds_out ? "held out" : "to test on", data.label,
      data.skipped > 0 ? fmt::format("; damaged records skipped: {}", data.skipped) : "");
}

}  // namespace troupe::cli
