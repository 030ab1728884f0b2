#include "dataset.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include <troupe/idx.hpp>

#include "options.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t most_classes = 100'000;

/// The file whose name has `content` and one of `splits` in it. Of a file and its gzipped twin,
/// which is what unpacking a download leaves, it takes the plain one.
fs::path find_file(const fs::path& directory, const std::vector<std::string>& splits,
                   const std::string& content) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = lower_case_name(entry->path());
    const auto has = [&](const std::string& part) { return name.find(part) != std::string::npos; };
    std::error_code ignored;
    if (!name.starts_with('.') && has(content) && std::ranges::any_of(splits, has) &&
        !entry->is_directory(ignored)) {
      found.push_back(entry->path());
    }
  }
  if (error) {
    throw UsageError(fmt::format("cannot read the data folder {}: {}{}", directory.string(),
                                 error.message(),
                                 directory == fashion_mnist_directory()
                                     ? ". Install Debian's dataset-fashion-mnist, or pass --data"
                                     : ""));
  }
  std::ranges::sort(found, {}, lower_case_name);
  if (found.size() == 2 && lower_case_name(found[0]) + ".gz" == lower_case_name(found[1]))
    found.pop_back();
  if (found.empty()) {
    throw UsageError(fmt::format("{} has no {} file named like {}-{}-idx{}-ubyte[.gz]",
                                 directory.string(), content, splits[0], content,
                                 content == "labels" ? 1 : 3));
  }
  if (found.size() > 1) {
    throw UsageError(fmt::format("{} and {} could both be the {} {}. Keep one of them",
                                 found[0].string(), found[1].string(), splits[0], content));
  }
  return found[0];
}

/// Throws for the first element of `values` that is not `valid`.
template <class Valid>
void require_all(const fs::path& path, const Tensor& values, const std::string& expected,
                 Valid valid) {
  visit_dtype(values.dtype(), [&]<class T>(T) {
    const auto all = values.values<T>();
    const auto bad =
        std::ranges::find_if_not(all, [&](T value) { return valid(static_cast<double>(value)); });
    if (bad == all.end()) return;
    throw UsageError(fmt::format("{}: row {} has {}, which is not {}", path.string(),
                                 1 + ((bad - all.begin()) / (values.size() / values.shape()[0])),
                                 *bad, expected));
  });
}

Split load_split(const fs::path& directory, const std::vector<std::string>& names,
                 std::int64_t& classes) {
  const fs::path images = find_file(directory, names, "images");
  const fs::path labels = find_file(directory, names, "labels");
  Split split{read_idx(images), read_idx(labels)};
  if (split.features.shape().rank() < 2 || split.features.size() == 0) {
    throw UsageError(fmt::format("{} holds {}, not rows of features", images.string(),
                                 to_string(split.features.type())));
  }
  if (split.labels.shape() != Shape{split.features.shape()[0]} ||
      is_floating(split.labels.dtype())) {
    throw UsageError(fmt::format("{} holds {}, not one whole number for each of the {} rows of {}",
                                 labels.string(), to_string(split.labels.type()),
                                 split.features.shape()[0], images.string()));
  }
  if (is_floating(split.features.dtype())) {
    require_all(images, split.features, "a finite f32",
                [](double x) { return std::isfinite(static_cast<float>(x)); });
  }
  require_all(labels, split.labels, fmt::format("a class from 0 to {}", most_classes - 1),
              [&](double label) {
                classes = std::max(classes, static_cast<std::int64_t>(label) + 1);
                return label >= 0 && label < most_classes;
              });
  return split;
}

}  // namespace

std::string lower_case_name(const fs::path& path) {
  std::string name = path.filename();
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

fs::path fashion_mnist_directory() {
  const char* chosen = std::getenv("FASHION_MNIST_DIR");
  return chosen != nullptr ? chosen : "/usr/share/datasets/fashion-mnist";
}

Dataset load_dataset(const fs::path& directory) {
  Dataset data;
  data.train = load_split(directory, {"train"}, data.classes);
  data.test = load_split(directory, {"t10k", "test"}, data.classes);
  if (data.train.features.rows(0, 1).type() != data.test.features.rows(0, 1).type() ||
      data.train.labels.dtype() != data.test.labels.dtype()) {
    throw UsageError(fmt::format(
        "in {}, the training set is {} with {} labels, but the test set is {} with {} labels",
        directory.string(), to_string(data.train.features.type()),
        to_string(data.train.labels.dtype()), to_string(data.test.features.type()),
        to_string(data.test.labels.dtype())));
  }
  return data;
}

}  // namespace troupe::cli
