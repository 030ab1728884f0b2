#include <troupe/dataset.hpp>

#include "io/datasets/catalog.hpp"
#include "io/datasets/formats.hpp"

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
}

void collect(const Path& path, const std::vector<Shard>& shards, RowCollector& collector) {
  const std::int64_t before = collector.rows();
  for (const auto& [rows, labels] : shards) {
    switch (rows.format) {
      case DataFormat::table: collect_table(rows.open, collector); break;
      case DataFormat::array: collect_arrays(rows.open, labels, collector); break;
      case DataFormat::examples: collect_examples(rows.open, collector);
    }
  }
  if (!shards.empty() && collector.rows() == before)
    bad_file(shards.size() == 1 ? shards[0].rows.path : path, "it has no rows");
}

}  // namespace

Dataset read_dataset(const std::filesystem::path& path, const DatasetOptions& options) {
  check_options(options);
  Catalog catalog = find_shards(path, options);
  if (!options.test_data.empty()) {
    Catalog other = find_shards(options.test_data, options);
    catalog.test = std::move(other.test.empty() ? other.train : other.test);
  }
  RowCollector collector(options);
  collect(path, catalog.train, collector);
  const std::int64_t training_rows = collector.rows();
  collect(options.test_data.empty() ? path : options.test_data, catalog.test, collector);
  return collector.finish(training_rows);
}

}  // namespace troupe
