#include "io/datasets/catalog.hpp"

#include <algorithm>
#include <map>

#include "io/datasets/shards.hpp"
#include "io/files/formats.hpp"
#include "io/tables/cell_reader.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

using Words = std::vector<std::string>;
using Sources = std::vector<DataSource>;

enum class Split : std::uint8_t { none, train, validation, test };
enum class Role : std::uint8_t { none, features, labels };

Split split_named(std::string_view word) {
  if (word.size() > 4 && (word[0] == 'x' || word[0] == 'y')) word.remove_prefix(1);  // "xtrain".
  if (is_among(word, {"train", "training"})) return Split::train;
  if (is_among(word, {"test", "testing"})) return Split::test;
  if (is_among(word, {"val", "valid", "validation", "eval", "dev"})) return Split::validation;
  return Split::none;
}

Split split_of(const Words& words) {
  const Words mnist_test{"t", "10", "k"};
  if (!std::ranges::search(words, mnist_test).empty()) return Split::test;
  for (const std::string& word : words) {
    if (split_named(word) != Split::none) return split_named(word);
  }
  return Split::none;
}

Role role_named(std::string_view word) {
  if (split_named(word) != Split::none) word = word.substr(0, 1);
  if (is_among(word, {"y", "label", "labels", "target", "targets"})) return Role::labels;
  if (is_among(word, {"x", "features", "image", "images", "inputs", "data"})) return Role::features;
  return Role::none;
}

/// Whether the source's name contains the words of `name`, so that "kind" names "kind_train".
bool has_name(const DataSource& source, std::string_view name) {
  const Words wanted = words_in(name);
  return !wanted.empty() && !std::ranges::search(source.words, wanted).empty();
}

Role role_of(const DataSource& source, const DatasetOptions& options) {
  if (has_name(source, options.label)) return Role::labels;
  const Words& words = source.words;
  Role role = Role::none;
  // numpy.savez calls the arrays that it is given without names arr_0 and arr_1.
  if (words.size() >= 2 && words[0] == "arr")
    role = words[1] == "0" ? Role::features : words[1] == "1" ? Role::labels : role;
  for (const std::string& word : words) {
    // "data" says little, so a later word may overrule it. "label_names" are not labels.
    if (role != Role::labels && role_named(word) != Role::none) role = role_named(word);
    if (word == "names") return Role::none;
  }
  return role == Role::labels && !options.label.empty() ? Role::none : role;
}

std::vector<Shard> paired_arrays(const Path& path, const Sources& arrays,
                                 const DatasetOptions& options) {
  std::map<Role, Sources> by_role;
  for (const DataSource& source : arrays) by_role[role_of(source, options)].push_back(source);
  Sources& labels = by_role[Role::labels];
  const bool is_named = !by_role[Role::features].empty();
  const Sources& features = by_role[is_named ? Role::features : Role::none];
  const bool is_table =
      labels.empty() && (arrays.size() == 1 || (!is_named && options.label.empty()));
  if (features.empty() || (labels.empty() && !is_table && options.labels != Labels::none)) {
    bad_file(path,
             "it is not evident which arrays have the features and the labels. Name them like "
             "x and y, or images and labels, or use the option \"label\". It has {}",
             first_few(arrays, [](const DataSource& each) {
               return in_quotes(each.path.filename().string());
             }));
  }
  require_alike(features, "the features");
  require_alike(labels, "the labels");
  if (!labels.empty()) labels = paired_by_number(features, labels, options);
  require_complete(features, options);
  std::vector<Shard> shards;
  shards.reserve(features.size());
  for (std::size_t i = 0; i < features.size(); ++i)
    shards.push_back(
        {features[i], labels.empty() || options.labels == Labels::none ? DataSource() : labels[i]});
  return shards;
}

std::vector<Shard> shards_of(const Path& path, Sources sources, const DatasetOptions& options) {
  const auto is_array = [](const DataSource& source) { return source.format == DataFormat::array; };
  const auto is_ignored = [&](const DataSource& source) {
    return is_array(source) && std::ranges::any_of(options.ignore, [&](const auto& name) {
             return has_name(source, name);
           });
  };
  if (sources.size() > 1) std::erase_if(sources, is_ignored);
  drop_empty_files(sources, options);
  if (sources.empty()) return {};
  if (std::ranges::all_of(sources, is_array)) return paired_arrays(path, sources, options);
  for (const DataSource& source : sources) {
    if (sources.size() == 1 || source.format != DataFormat::table) continue;
    // A binary file with a damaged signature is taken for a table. Reading a row refuses it.
    CellReader(as_text(source.open, options.encoding)(), ',').next();
    if (role_of(source, {}) == Role::labels)
      bad_file(source.path, "labels in text must be a column of the table that has the features");
  }
  require_alike(sources, "the data");
  require_complete(sources, options);
  std::vector<Shard> shards;
  for (DataSource& source : sources) shards.push_back({std::move(source)});
  return shards;
}

/// For a lone array of features, adds the file beside it that has the matching name for labels.
void add_labels_beside(Sources& sources, const DatasetOptions& options) {
  const auto without_role = [](Words words) {
    // MNIST's names have their arrays' ranks: idx3 and idx1.
    if (const auto idx = std::ranges::find(words, "idx"); idx != words.end())
      words.erase(idx, words.end());
    std::erase_if(words, [](const std::string& word) {
      return role_named(word) != Role::none || split_named(word) != Split::none;
    });
    return words;
  };
  const DataSource features = sources[0];
  const Path folder = features.path.has_parent_path() ? features.path.parent_path() : ".";
  std::vector<std::string> names;
  real_files().list(folder, names);  // May fail in a folder whose files can still be read.
  std::ranges::sort(names);
  for (const std::string& name : names) {
    const DataSource other{.words = words_in(name)};
    if (name.starts_with('.') || role_of(other, options) != Role::labels ||
        split_of(other.words) != split_of(features.words) ||
        without_role(other.words) != without_role(features.words)) {
      continue;
    }
    const Sources found = sources_in_file(folder / name);
    sources.insert(sources.end(), found.begin(), found.end());
    return;
  }
}

}  // namespace

Catalog find_shards(const Path& path, const DatasetOptions& options) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  Sources sources = is_folder ? sources_in_folder(path) : sources_in_file(path);
  if (sources.size() == 1 && !sources[0].is_empty) {
    const DataSource& only = sources[0];
    if (only.path == path && only.format == DataFormat::array && options.labels != Labels::none &&
        role_of(only, options) == Role::features) {
      add_labels_beside(sources, options);
    }
    if (is_folder) require_complete(sources, options);
    if (sources.size() == 1) return {.train = {{sources[0]}}, .files = {sources[0].path}};
  }
  // A shard that is given by its own path is meant to be read alone.
  DatasetOptions lenient = options;
  lenient.join = options.join || (!is_folder && sources.size() == 2);

  std::map<Split, Sources> by_split;
  for (const DataSource& source : sources) by_split[split_of(source.words)].push_back(source);
  const auto shards_in = [&](Split split) { return shards_of(path, by_split[split], lenient); };
  Catalog catalog{.train = shards_in(Split::train), .test = shards_in(Split::test)};
  if (catalog.train.empty()) catalog.train = shards_in(Split::none);
  // A validation set is needed if the test set is absent, or is a table that may lack labels.
  if (catalog.test.empty() || (catalog.test[0].rows.format == DataFormat::table &&
                               by_split[Split::validation].size() == 1)) {
    catalog.validation = shards_in(Split::validation);
  }
  if (catalog.test.empty()) catalog.test.swap(catalog.validation);
  if (catalog.train.empty()) catalog.train.swap(catalog.test);
  for (const DataSource& source : sources) catalog.files.push_back(source.path);
  if (catalog.train.empty()) bad_file(path, "it holds no {} file", dataset_formats);
  return catalog;
}

}  // namespace troupe::detail
