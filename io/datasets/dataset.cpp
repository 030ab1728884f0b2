#include <set>

#include <troupe/dataset.hpp>

#include "io/datasets/catalog.hpp"
#include "io/datasets/readers.hpp"

namespace troupe {
namespace {

using namespace detail;

void check_options(const DatasetOptions& options) {
  const auto require = [](bool condition, const char* rule) {
    if (!condition) throw Error(Errc::invalid_argument, rule);
  };
  require(options.decimal.value_or('.') == '.' || options.decimal == ',',
          R"(the option "decimal" must be "." or ",")");
  require(options.header.value_or(0) >= 0, R"(the option "header" must be a line, or 0 for none)");
  require(!options.shape || options.shape->size() > 0,
          R"(the option "shape" must be known, and not empty)");
  require(options.labels != Labels::none || options.label.empty(),
          "a label is named, but none is wanted");
  require(options.hold_out >= 0 && options.hold_out < 1,
          R"(the option "hold_out" must be from 0 to below 1)");
}

std::vector<Path> files_of(std::span<const Shard> shards) {
  std::vector<Path> files;
  for (const auto& [rows, labels] : shards) {
    files.push_back(rows.path);
    if (labels.open) files.push_back(labels.path);
  }
  return files;
}

/// One reading of a catalog's files.
class DatasetReader {
 public:
  DatasetReader(const Catalog& catalog, const DatasetOptions& options)
      : catalog_(catalog), collector_(options) {}

  Dataset read() {
    plan_ = plan_of(catalog_.train);
    std::span<const Shard> test = catalog_.test;
    if (!has_labels(test)) test = catalog_.validation;
    if (!has_labels(test)) test = {};

    collect(catalog_.train, test.empty() ? TableUse::training_and_test : TableUse::training);
    const std::int64_t training_rows = collector_.rows();
    // Whole arrays have no columns that a test set of another format could follow.
    const bool has_columns = plan_.has_value();
    if (!plan_ && !test.empty() && test[0].rows.format != DataFormat::array) plan_ = plan_of(test);
    collect(test, TableUse::test);

    data_.train_files = files_of(catalog_.train);
    data_.test_files = files_of(test);
    note_unused_files();
    if (collector_.labels() != Labels::none) data_.label = data_.label_column = "labels";
    if (has_columns) plan_->describe(data_);
    collector_.finish(training_rows, data_);
    if (data_.features.dtype == u8) data_.columns.clear();
    return std::move(data_);
  }

 private:
  std::optional<ColumnPlan> plan_of(std::span<const Shard> shards) {
    switch (shards[0].rows.format) {
      case DataFormat::table: return plan_tables(shards, collector_);
      case DataFormat::array: return plan_arrays(shards, collector_);
      case DataFormat::examples: break;
    }
    return plan_examples(shards, collector_);
  }

  bool has_labels(std::span<const Shard> shards) {
    const auto is_unlabelled = [&](const Shard& shard) {
      return plan_ && shard.rows.format == DataFormat::table &&
             lacks_labels(shard, *plan_, collector_.options());
    };
    if (!std::ranges::all_of(shards, is_unlabelled)) return true;
    for (const Shard& shard : shards) unlabelled_.insert(shard.rows.path);
    return false;
  }

  void collect(std::span<const Shard> shards, TableUse use) {
    if (shards.empty()) return;
    const std::int64_t before = collector_.rows();
    ColumnPlan* plan = plan_ ? &*plan_ : nullptr;
    if (shards[0].rows.format == DataFormat::table) collect_tables(shards, use, *plan, collector_);
    for (const Shard& shard : shards) {
      if (shard.rows.format == DataFormat::array) collect_arrays(shard, plan, collector_);
      if (shard.rows.format == DataFormat::examples) collect_examples(shard, plan, collector_);
    }
    const Path& first = shards[0].rows.path;
    if (collector_.rows() == before)
      bad_file(shards.size() == 1 ? first : first.parent_path(), "it has no rows");
  }

  void note_unused_files() {
    std::set<Path> seen(data_.train_files.begin(), data_.train_files.end());
    seen.insert(data_.test_files.begin(), data_.test_files.end());
    for (const Path& file : catalog_.files) {
      if (!seen.insert(file).second) continue;
      data_.notes.push_back(fmt::format("passed over {}{}", file.string(),
                                        unlabelled_.contains(file) ? ", which has no labels" : ""));
    }
  }

  const Catalog& catalog_;
  RowCollector collector_;
  std::optional<ColumnPlan> plan_;
  std::set<Path> unlabelled_;
  Dataset data_;
};

}  // namespace

Dataset read_dataset(const std::filesystem::path& path, const DatasetOptions& options) {
  check_options(options);
  Catalog catalog = find_shards(path, options);
  if (!options.test_data.empty()) {
    Catalog other = find_shards(options.test_data, options);
    catalog.test = std::move(other.test.empty() ? other.train : other.test);
    catalog.validation = std::move(other.validation);
    catalog.files.insert(catalog.files.end(), other.files.begin(), other.files.end());
  }
  try {
    return DatasetReader(catalog, options).read();
  } catch (const LabelsAreValues&) {
    DatasetOptions settled = options;
    settled.labels = Labels::values;
    return DatasetReader(catalog, settled).read();
  }
}

}  // namespace troupe
