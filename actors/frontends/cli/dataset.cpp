#include "dataset.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "options.hpp"

namespace troupe::cli {
namespace {

/// Turns each `the option "skip_damaged"` into `--skip-damaged`.
std::string with_flags(std::string message) {
  const auto replace = [&](const std::string& rest, const std::string& flag) {
    for (const std::string& phrase : {"the option " + rest, "The option " + rest}) {
      if (const std::size_t at = message.rfind(phrase); at != std::string::npos)
        message.replace(at, phrase.size(), flag);
    }
  };
  replace("\"labels\" to classes or values", "--task to classify or regress");
  replace("\"labels\" to values", "--task to regress");
  for (const std::string name : {"label", "ignore", "keep", "categorical", "join", "encoding",
                                 "shape", "header", "decimal", "skip_damaged"}) {
    std::string flag = "--" + name;
    std::ranges::replace(flag, '_', '-');
    replace('"' + name + '"', flag);
  }
  return message;
}

/// The names of the first `most` items, with commas between them.
template <class Items, class Name>
std::string some_of(const Items& items, std::size_t most, Name name) {
  std::string list;
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i)
    list += (i == 0 ? "" : ", ") + name(items[i]);
  return items.size() > most ? fmt::format("{} and {} more", list, items.size() - most) : list;
}

std::string feature_line(const Dataset& data) {
  std::string type = "features " + to_string(data.features);
  if (data.columns.empty()) return type;
  return type + " from " + some_of(data.columns, 30, [](const ColumnEncoding& column) {
           const std::string name =
               column.name.empty() ? std::to_string(column.position) : '"' + column.name + '"';
           return column.is_text ? fmt::format("{} (one of {})", name, column.size) : name;
         });
}

}  // namespace

std::filesystem::path fashion_mnist_directory() {
  const char* chosen = std::getenv("FASHION_MNIST_DIR");
  return chosen != nullptr ? chosen : "/usr/share/datasets/fashion-mnist";
}

Dataset load_dataset(const std::filesystem::path& path, const DatasetOptions& options) {
  try {
    Dataset data = read_dataset(path, options);
    for (std::string& note : data.notes) note = with_flags(note);
    return data;
  } catch (const Error& error) {
    const bool lacks_default = error.code() == Errc::not_found && path == fashion_mnist_directory();
    throw Error(
        error.code(),
        with_flags(error.message()) +
            (lacks_default ? ". Install Debian's dataset-fashion-mnist, or pass --data" : ""));
  }
}

void require_classes(const Dataset& data) {
  if (data.labels != Labels::classes) return;
  constexpr std::int64_t few_classes = 20;
  const std::int64_t rows = data.train.size() + data.test.size();
  const std::int64_t classes = std::ssize(data.class_names);
  if (classes > 1 && (classes <= few_classes || 2 * classes <= rows)) return;
  throw UsageError(fmt::format(
      "the label \"{}\" has {} in {} rows, so there are no classes to tell apart. If they are in "
      "another column, name it with --label. For a quantity, set --task to regress",
      data.label, classes == 1 ? "only one value" : fmt::format("{} different values", classes),
      rows));
}

const char* task_name(Labels labels) { return labels == Labels::values ? "regress" : "classify"; }

std::vector<std::string> describe_use(const Dataset& data) {
  const auto files = [](const std::vector<std::filesystem::path>& paths) {
    return some_of(paths, 4, [](const std::filesystem::path& path) { return path.string(); });
  };
  std::vector<std::string> lines{
      fmt::format("{} rows to train on, from {}", data.train.size(), files(data.train_files)),
      fmt::format("{} rows to test on, {}", data.test.size(),
                  data.is_held_out ? "held out" : "from " + files(data.test_files)),
      fmt::format(
          "label \"{}\", {}", data.label_column,
          data.labels == Labels::values
              ? "a quantity (--task regress)"
              : fmt::format("with {} classes (--task classify): {}", data.class_names.size(),
                            some_of(data.class_names, 10, std::identity()))),
      feature_line(data)};
  lines.insert(lines.end(), data.notes.begin(), data.notes.end());
  if (data.skipped > 0) lines.push_back(fmt::format("damaged records skipped: {}", data.skipped));
  return lines;
}

}  // namespace troupe::cli
