#include <set>

#include <troupe/dataset.hpp>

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

std::optional<ColumnPlan> plan_for(std::span<const Shard> shards, RowCollector& collector) {
  switch (shards[0].rows.format) {
    case DataFormat::table: return plan_tables(shards, collector);
    case DataFormat::array: return plan_arrays(shards, collector);
    case DataFormat::examples: break;
  }
  return plan_examples(shards, collector);
}

void collect(std::span<const Shard> shards, TableUse use, std::optional<ColumnPlan>& plan,
             RowCollector& collector) {
  const std::int64_t before = collector.rows();
  const DataSource& first = shards[0].rows;
  switch (first.format) {
    case DataFormat::table: collect_tables(shards, use, *plan, collector); break;
    case DataFormat::array:
      for (const Shard& shard : shards) collect_array(shard, plan ? &*plan : nullptr, collector);
      break;
    case DataFormat::examples:
      if (!plan) break;
      for (const Shard& shard : shards) collect_examples(shard, *plan, collector);
  }
  if (collector.rows() == before)
    bad_file(shards.size() == 1 ? first.path : first.path.parent_path(), "it has no rows");
}

Dataset read_files(const Catalog& catalog, const DatasetOptions& options) {
  RowCollector collector(options);
  std::optional<ColumnPlan> plan = plan_for(catalog.train, collector);
  const bool has_columns = plan.has_value();
  std::set<Path> unlabelled;
  const auto has_labels = [&](const Shard& shard) {
    if (!plan || shard.rows.format != DataFormat::table || !lacks_labels(shard, *plan, options))
      return true;
    unlabelled.insert(shard.rows.path);
    return false;
  };
  std::span<const Shard> test = catalog.test;
  if (std::ranges::none_of(test, has_labels)) test = catalog.validation;
  if (std::ranges::none_of(test, has_labels)) test = {};

  collect(catalog.train, test.empty() ? TableUse::training_and_test : TableUse::training, plan,
          collector);
  const std::int64_t training_rows = collector.rows();
  if (!test.empty()) {
    // Arrays that are taken whole give no plan, so a test set of another format makes its own.
    if (!plan && test[0].rows.format != DataFormat::array) plan = plan_for(test, collector);
    collect(test, TableUse::test, plan, collector);
  }

  Dataset data{.train_files = files_of(catalog.train), .test_files = files_of(test)};
  std::set<Path> seen(data.train_files.begin(), data.train_files.end());
  seen.insert(data.test_files.begin(), data.test_files.end());
  for (const Path& file : catalog.files) {
    const char* reason = unlabelled.contains(file) ? ", which has no labels" : "";
    if (seen.insert(file).second) data.notes.push_back("passed over " + file.string() + reason);
  }
  if (options.labels != Labels::none) data.label = data.label_column = "labels";
  if (has_columns) plan->describe(data);
  collector.finish(training_rows, data);
  if (data.features.dtype == u8) data.columns.clear();
  return data;
}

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
    return read_files(catalog, options);
  } catch (const LabelsAreValues&) {
    DatasetOptions settled = options;
    settled.labels = Labels::values;
    return read_files(catalog, settled);
  }
}

}  // namespace troupe
