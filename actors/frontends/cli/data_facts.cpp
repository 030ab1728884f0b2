#include "data_facts.hpp"

#include <nlohmann/json.hpp>

#include "dataset.hpp"

namespace troupe::cli {
namespace {

nlohmann::ordered_json json_of_column(const ColumnEncoding& column) {
  nlohmann::ordered_json facts{
      {"name", column.name}, {"position", column.position}, {"size", column.size}};
  if (column.is_text) facts["categories"] = column.categories;
  if (column.fill) facts["fill"] = *column.fill;
  return facts;
}

}  // namespace

nlohmann::ordered_json json_of_use(const Dataset& data) {
  const auto names = [](const std::vector<std::filesystem::path>& paths) {
    return std::vector<std::string>(paths.begin(), paths.end());
  };
  std::int64_t missing = 0;
  for (const ColumnEncoding& column : data.columns) missing += column.missing;
  return {{"train_files", names(data.train_files)},
          {"test_files", names(data.test_files)},
          {"label", data.label},
          {"feature_names", data.feature_names},
          {"filled_cells", missing},
          {"notes", data.notes}};
}

Metadata model_metadata(const Dataset& data) {
  const auto text_of = [](const nlohmann::ordered_json& value) {
    return value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  };
  Metadata metadata{{"task", task_name(data.labels)}, {"label", data.label_column}};
  if (data.labels == Labels::classes) metadata["class_names"] = text_of(data.class_names);
  if (data.columns.empty()) return metadata;
  nlohmann::ordered_json columns;
  std::vector<std::string> names;
  for (const ColumnEncoding& column : data.columns) {
    columns.push_back(json_of_column(column));
    if (!column.is_text) names.push_back(column.name);
    for (const std::string& category : column.categories)
      names.push_back(column.name + '=' + category);
  }
  metadata["columns"] = text_of(columns);
  if (!data.feature_names.empty()) metadata["feature_names"] = text_of(names);
  return metadata;
}

}  // namespace troupe::cli
