#include "io/datasets/column_plan.hpp"

#include <algorithm>
#include <charconv>

#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

constexpr const char* counts_rows = "which counts the rows";

std::string tidy_name_of(const Column& column) {
  const std::string name = tidy_name(column.name);
  return name.empty() ? std::to_string(column.position + 1) : name;
}

}  // namespace

ColumnPlan::ColumnPlan(DataProfile data, ColumnSource column_source)
    : source(column_source),
      data_(std::make_unique<DataProfile>(std::move(data))),
      kept_(find_all(data_->options.keep)),
      categorical_(find_all(data_->options.categorical)) {
  // Beside an array of labels, the options "label" and "ignore" name arrays, and not columns.
  if (source == ColumnSource::features) {
    choose_features({});
    return;
  }
  const DatasetOptions& options = data_->options;
  const std::set<std::size_t> ignored = find_all(options.ignore);
  if (!options.label.empty()) {
    label = use(find(options.label));
  } else if (options.labels != Labels::none) {
    std::vector<std::size_t> candidates;
    for (std::size_t i = 0; i < data_->columns.size(); ++i) {
      const std::string& name = data_->columns[i].name;
      if (ignored.contains(i)) continue;
      if (reason_to_leave_out(i) == nullptr || names_label(options, name) || name_key(name) == "y")
        candidates.push_back(i);
    }
    const auto old = options.as_release_0_1 ? label_of_release_0_1(candidates) : std::nullopt;
    label = use(old ? *old : evident_label(candidates));
  }
  choose_features(ignored);
}

std::size_t ColumnPlan::find(std::string_view name) const {
  const Columns& columns = data_->columns;
  const auto has_name = [key = name_key(name)](const Column& column) {
    return !column.name.empty() && name_key(column.name) == key;
  };
  auto found = std::ranges::find_if(columns, has_name);
  if (found != columns.end()) {
    if (const auto twin = std::find_if(found + 1, columns.end(), has_name); twin != columns.end()) {
      bad_file(data_->path, "columns {} and {} are both called {}. Rename one", found->position + 1,
               twin->position + 1, in_quotes(name));
    }
  } else if (std::size_t number = 0;
             std::from_chars(name.begin(), name.end(), number).ptr == name.end()) {
    found = std::ranges::find(columns, number - 1, &Column::position);
  }
  if (found != columns.end()) return found - columns.begin();
  fail(Errc::invalid_argument, "{}: it has no column {}. {}", data_->path.string(), in_quotes(name),
       describe_columns(columns));
}

std::set<std::size_t> ColumnPlan::find_all(std::span<const std::string> names) const {
  std::set<std::size_t> indices;
  for (const std::string& name : names) indices.insert(find(name));
  return indices;
}

UsedColumn ColumnPlan::use(std::size_t index) const {
  UsedColumn used{index, &data_->columns[index], &data_->profiles[index],
                  categorical_.contains(index)};
  used.encoding = {.name = used.column->name,
                   .position = static_cast<std::int64_t>(used.column->position) + 1,
                   .is_text = used.is_categorical || used.profile->is_text()};
  return used;
}

const char* ColumnPlan::reason_to_leave_out(std::size_t index) const {
  const ColumnProfile& profile = data_->profiles[index];
  if (kept_.contains(index) || categorical_.contains(index)) return nullptr;
  if (data_->columns[index].is_index) return "which names the rows";
  if (data_->options.as_release_0_1) return nullptr;
  if (profile.rows() > 0 && profile.missing() == profile.rows()) return "which has no values";
  if (profile.is_free_text()) return "whose text is too varied to be categories";
  if (profile.is_identifier()) return "which identifies the rows";
  // A counter is left out because it can give the labels away. With no labels, it is harmless.
  return data_->options.labels != Labels::none && profile.is_counter() ? counts_rows : nullptr;
}

/// docs/data.md lists these rules under "Labels".
std::size_t ColumnPlan::evident_label(std::span<const std::size_t> candidates) const {
  const auto key = [&](std::size_t i) { return name_key(data_->columns[i].name); };
  const bool is_ordered = source == ColumnSource::table;
  const bool has_x = std::ranges::any_of(candidates, [&](std::size_t i) { return key(i) == "x"; });
  std::vector<std::size_t> named;
  std::vector<std::size_t> named_weakly;
  std::vector<std::size_t> like_classes;
  for (const std::size_t i : candidates) {
    // Amid the columns, "class" may be a passenger's class, and "y" a coordinate.
    const bool is_at_end = !is_ordered || i == candidates.front() || i == candidates.back();
    const bool is_lone_y = key(i) == "y" && (!has_x || candidates.size() == 2);
    if (names_label(data_->options, data_->columns[i].name)) {
      if (is_at_end || key(i) != "class") named.push_back(i);
    } else if (is_at_end && (key(i) == "outcome" || is_lone_y)) {
      named_weakly.push_back(i);
    }
    if (data_->profiles[i].looks_like_classes()) like_classes.push_back(i);
  }
  if (named.size() == 1 && (key(named[0]) != "class" || named_weakly.empty())) return named[0];
  if (named.empty() && named_weakly.size() == 1 &&
      (named_weakly[0] == candidates.back() || !data_->profiles[candidates.back()].is_text()))
    return named_weakly[0];
  if (named.empty() && is_ordered && like_classes.size() == 1 &&
      like_classes[0] == candidates.back())
    return candidates.back();
  fail(Errc::invalid_argument,
       "{}: it is not evident which column has the labels. Give its name or number with the "
       "option \"label\". {}",
       data_->path.string(), describe_columns(data_->columns));
}

std::optional<std::size_t> ColumnPlan::label_of_release_0_1(
    std::span<const std::size_t> candidates) const {
  std::vector<std::size_t> texts;
  for (const std::size_t i : candidates) {
    if (names_label(data_->options, data_->columns[i].name)) return i;
    if (data_->columns[i].starts_as_text) texts.push_back(i);
  }
  if (texts.size() == 1) return texts[0];
  for (const std::size_t i : candidates) {
    const bool is_y = name_key(data_->columns[i].name) == "y";
    if (source == ColumnSource::table ? i == candidates.back() : is_y) return i;
  }
  return std::nullopt;
}

void ColumnPlan::choose_features(const std::set<std::size_t>& ignored) {
  std::vector<std::size_t> candidates;
  for (std::size_t i = 0; i < data_->columns.size(); ++i) {
    if (!ignored.contains(i) && (!label || i != label->index)) candidates.push_back(i);
  }
  for (const std::size_t i : candidates) {
    const char* reason = reason_to_leave_out(i);
    // A counter that is the only feature stays, since it may be the x of a curve to fit.
    if (reason == nullptr || (reason == counts_rows && candidates.size() == 1)) {
      features.push_back(use(i));
    } else {
      notes.push_back(
          fmt::format("left out column {}, {}. To use it, name it in the option \"keep\"",
                      data_->columns[i].display_name(), reason));
    }
  }
  if (features.empty() && !notes.empty())
    bad_file(data_->path, "it has no features beside its labels, since troupe {}", notes[0]);
}

ColumnPlan::Positions ColumnPlan::locate(const Path& path, const Columns& columns) const {
  const Matches matches = match_columns(data_->columns, columns);
  const auto position = [&](const UsedColumn& used) {
    if (matches[used.index]) return *matches[used.index];
    if (!have_names(columns) || !have_names(data_->columns)) {
      bad_file(path, "it has {} columns, but {} has {}", columns.size(), data_->path.string(),
               matches.size());
    }
    bad_file(path, "it has no column {}. {}", used.column->display_name(),
             describe_columns(columns));
  };
  Positions positions{.label = label ? position(*label) : 0};
  std::ranges::transform(features, std::back_inserter(positions.features), position);
  return positions;
}

bool ColumnPlan::lacks_label(const Columns& columns) const {
  if (!have_names(columns) || !have_names(data_->columns))
    return columns.size() + 1 == data_->columns.size();
  const auto is_id = [](const Column& each) { return each.is_index || is_named_as_id(each.name); };
  return std::ranges::all_of(unmatched_columns(columns, data_->columns), is_id) &&
         !match_columns(data_->columns, columns)[label->index];
}

void ColumnPlan::require_numbers(const Path& path) const {
  if (source == ColumnSource::features)
    bad_file(path, "its labels must be an array, as those of {} are", data_->path.string());
  for (const UsedColumn& feature : features) {
    if (!feature.encoding.is_text) continue;
    fail(Errc::invalid_argument,
         "{}: column {} has categories, which only a table of text can have", path.string(),
         feature.column->display_name());
  }
}

void ColumnPlan::describe(Dataset& data) const {
  if (label) {
    data.label = tidy_name_of(*label->column);
    data.label_column = label->column->name.empty() ? data.label : label->column->name;
  }
  const bool has_header = have_names(data_->columns);
  for (const UsedColumn& feature : features) {
    if (has_header) data.feature_names.push_back(tidy_name_of(*feature.column));
    data.columns.push_back(feature.encoding);
  }
  data.notes.insert(data.notes.end(), notes.begin(), notes.end());
}

}  // namespace troupe::detail
