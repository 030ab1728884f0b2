#include "io/datasets/readers.hpp"
#include "io/datasets/table_file.hpp"
#include "io/tables/numbers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

bool is_missing(const UsedColumn& column, std::string_view cell) {
  return column.is_categorical ? cell.empty() : marks_missing(cell);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Among codes such as "EU" and "AS", "NA" may be a code too, and not a missing value.
bool has_two_letter_codes(const ColumnProfile& column) {
  const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
  return column.is_text() && std::ranges::all_of(column.spellings(), [&](const std::string& word) {
           return word.size() == 2 && std::ranges::all_of(word, is_capital);
         });
}

/// Whether every label in the file that is not missing satisfies `holds`.
bool all_labels(const Shard& shard, const ColumnPlan& plan, const DatasetOptions& options,
                bool (*holds)(std::string_view)) {
  TableFile file(shard.rows.open, options);
  const std::size_t label = plan.locate(file.path(), file.columns()).label;
  while (file.next()) {
    if (!is_missing(*plan.label, file.text_at(label)) && !holds(file.text_at(label))) return false;
  }
  return true;
}

/// Learns the mean or the categories of one column from the training rows, and encodes its cells.
class FeatureEncoder {
 public:
  explicit FeatureEncoder(UsedColumn& used) : used_(used), encoding_(used.encoding) {
    for (const std::string& known : encoding_.categories) by_key_.emplace(word_key(known), known);
  }

  void observe_number(float number) {
    sum_ += number;
    ++numbers_;
  }

  void observe(TableFile& file, std::size_t column) {
    if (!encoding_.is_text) {
      if (const std::optional<float> number = file.number_at(column)) observe_number(*number);
    } else if (const Category category = find(file, column); category.is_new) {
      encoding_.categories.insert(encoding_.categories.begin() + category.index, category.text);
      by_key_.emplace(word_key(category.text), category.text);
      if (std::ssize(encoding_.categories) > most_categories)
        file.refuse(
            column,
            "the column is past the limit of 1,000 categories. Name it in the option \"ignore\"");
    }
  }

  /// Ends the observing.
  void fit() {
    if (encoding_.is_text)
      encoding_.size = std::ssize(encoding_.categories);
    else
      encoding_.fill = static_cast<float>(numbers_ == 0 ? 0 : sum_ / static_cast<double>(numbers_));
  }

  /// Writes the cell's features to `out`, which holds zeros. Returns how many there are.
  std::int64_t encode(TableFile& file, std::size_t column, std::span<float> out) {
    if (encoding_.is_text) {
      const Category category = find(file, column);
      if (category.text.empty())
        ++missing_;
      else if (category.is_new)
        ++unknown_;
      else
        out[category.index] = 1;
    } else if (const std::optional<float> number = file.number_at(column)) {
      out[0] = *number;
    } else {
      if (!encoding_.fill)
        file.refuse(column,
                    "the cell is missing, and only a table to train on gives a value to fill in");
      out[0] = *encoding_.fill;
      ++missing_;
    }
    return encoding_.size;
  }

  void report(TableUse use, std::vector<std::string>& notes) const {
    encoding_.missing += missing_;
    if (missing_ > 0) {
      notes.push_back(fmt::format(
          "filled {} in column {}{} with {}", counted(missing_, "missing cell"),
          used_.column->display_name(), use == TableUse::test ? " of the test set" : "",
          encoding_.fill ? fmt::format("the mean, {:.6g}", *encoding_.fill) : "no category"));
    }
    if (unknown_ > 0) {
      notes.push_back(
          fmt::format("gave no category to {} in column {}, whose text no training row has",
                      counted(unknown_, "test cell"), used_.column->display_name()));
    }
  }

 private:
  struct Category {
    std::string text;  ///< Empty if the cell is missing.
    bool is_new = false;
    std::ptrdiff_t index = 0;  ///< Where it is, or belongs, among the sorted categories.
  };

  /// Throws for a new category that may be another spelling of a known one.
  Category find(const TableFile& file, std::size_t column) const {
    if (is_missing(used_, file.text_at(column))) return {};
    std::string text = tidy_text(file.text_at(column));
    const auto found = std::ranges::equal_range(encoding_.categories, text);
    if (found.empty() && !used_.is_categorical && by_key_.contains(word_key(text))) {
      file.refuse(column,
                  fmt::format("{} could be {} or another category. Spell them alike, or name the "
                              "column in the option \"categorical\" to keep them apart",
                              in_quotes(text), in_quotes(by_key_.at(word_key(text)))));
    }
    return {std::move(text), found.empty(), found.begin() - encoding_.categories.begin()};
  }

  const UsedColumn& used_;
  ColumnEncoding& encoding_;
  double sum_ = 0;
  std::int64_t numbers_ = 0;
  std::map<std::string, std::string> by_key_;  // The categories by their `word_key`.
  std::int64_t missing_ = 0;
  std::int64_t unknown_ = 0;  // Cells of a category that no training row has.
};

/// Turns the rows of some tables into features and labels.
class TableEncoder {
 public:
  TableEncoder(TableUse use, ColumnPlan& plan, RowCollector& collector)
      : use_(use),
        plan_(plan),
        collector_(collector),
        options_(collector.options()),
        encoders_(plan.features.begin(), plan.features.end()) {}

  void read(std::span<const Shard> shards) {
    const std::int64_t rows = labelled_rows(shards[0].rows.path);
    if (use_ == TableUse::training_and_test && options_.hold_out > 0)
      is_held_out_ = rows_split_off(rows, options_.hold_out, options_.seed);
    // Text and missing cells cannot be encoded until a pass of its own has found the categories and
    // the means. Most large tables have neither, and get their means while they are encoded.
    const bool fits_first =
        use_ != TableUse::test && std::ranges::any_of(plan_.features, [](const UsedColumn& each) {
          return each.encoding.is_text || each.profile->missing() > 0;
        });
    if (fits_first) fit(shards);
    fits_while_encoding_ = use_ != TableUse::test && !fits_first;
    for (const Shard& shard : shards) collect(shard);
    if (fits_while_encoding_) std::ranges::for_each(encoders_, &FeatureEncoder::fit);
    if (unlabelled_ > 0) {
      plan_.notes.push_back(fmt::format("left out {} whose label is missing, from {} on",
                                        counted(unlabelled_, "row"), first_unlabelled_));
    }
    for (const FeatureEncoder& encoder : encoders_) encoder.report(use_, plan_.notes);
  }

 private:
  /// Counts the rows of the training files that have a label, if one is wanted.
  std::int64_t labelled_rows(const Path& path) const {
    if (!plan_.label) return plan_.features.empty() ? 0 : plan_.features[0].profile->rows();
    const ColumnProfile& label = *plan_.label->profile;
    const std::int64_t missing = plan_.label->is_categorical ? label.empty() : label.missing();
    if (missing > 0 && missing == label.rows())
      bad_file(path, "the label, column {}, is missing in every row",
               plan_.label->column->display_name());
    return label.rows() - missing;
  }

  bool is_trained_on() const { return row_ >= is_held_out_.size() || !is_held_out_[row_]; }

  /// Calls `visit` at each row, except those whose label is missing.
  template <class Visit>
  void for_each_row(const Shard& shard, Visit visit) {
    TableFile file(shard.rows.open, options_);
    const auto [features, label] = positions_ = plan_.locate(file.path(), file.columns());
    for (std::size_t i = 0; i < features.size(); ++i) {
      if (!plan_.features[i].encoding.is_text) file.add_number_column(features[i]);
    }
    while (file.next()) {
      if (!plan_.label || !is_missing(*plan_.label, file.text_at(label))) {
        visit(file);
        ++row_;
      } else if (file.text_at(label) == "NA" && has_two_letter_codes(*plan_.label->profile)) {
        file.refuse(label,
                    "\"NA\" could be a class like the others, or missing. If it is a class, name "
                    "the column in the option \"categorical\", and if not, empty the cell");
      } else if (unlabelled_++ == 0) {
        first_unlabelled_ = file.location_of(label);
      }
    }
  }

  void fit(std::span<const Shard> shards) {
    for (const Shard& shard : shards) {
      for_each_row(shard, [&](TableFile& file) {
        for (std::size_t i = 0; i < encoders_.size() && is_trained_on(); ++i)
          encoders_[i].observe(file, positions_.features[i]);
      });
    }
    std::ranges::for_each(encoders_, &FeatureEncoder::fit);
    row_ = 0;
    unlabelled_ = 0;
  }

  /// Files in the format of C4.5, such as UCI's adult.test, end each row with a full stop.
  bool ends_rows_with_full_stop(const Shard& shard) const {
    const auto has_stop = [](std::string_view cell) { return cell.ends_with('.'); };
    return use_ == TableUse::test && plan_.label && plan_.label->profile->is_text() &&
           std::ranges::none_of(plan_.label->profile->spellings(), has_stop) &&
           !options_.as_release_0_1 && all_labels(shard, plan_, options_, has_stop);
  }

  void collect(const Shard& shard) {
    std::int64_t width = 0;
    for (const UsedColumn& feature : plan_.features) width += feature.encoding.size;
    collector_.begin_file(shard.rows.path, {.features = {f32, {width}}});
    const bool has_full_stops = ends_rows_with_full_stop(shard);
    if (has_full_stops)
      plan_.notes.push_back("dropped the full stop that ends every label of " +
                            shard.rows.path.string());
    std::vector<float> features;
    for_each_row(shard, [&](TableFile& file) {
      features.assign(width, 0);
      std::span<float> rest = features;
      for (std::size_t i = 0; i < encoders_.size(); ++i) {
        const std::int64_t size = encoders_[i].encode(file, positions_.features[i], rest);
        if (fits_while_encoding_ && is_trained_on()) encoders_[i].observe_number(rest[0]);
        rest = rest.subspan(size);
      }
      collector_.add_features(std::as_bytes(std::span(features)));
      if (plan_.label) add_label(file, positions_.label, has_full_stops);
    });
  }

  void add_label(TableFile& file, std::size_t column, bool has_full_stop) {
    if (collector_.labels() == Labels::values) {
      const std::optional<float> value = file.number_at(column);
      if (!value) file.refuse(column, "the label is missing");
      collector_.add_values(std::array{*value});
      return;
    }
    std::string name(plan_.label->is_categorical ? std::string(file.text_at(column))
                                                 : file.class_at(column));
    if (has_full_stop && name.ends_with('.')) name.pop_back();
    collector_.add_class(name, [&] { return file.location_of(column); });
  }

  TableUse use_;
  ColumnPlan& plan_;
  RowCollector& collector_;
  const DatasetOptions& options_;
  std::vector<FeatureEncoder> encoders_;
  std::vector<bool> is_held_out_;
  bool fits_while_encoding_ = false;
  ColumnPlan::Positions positions_;  // In the file that is being read.
  std::size_t row_ = 0;              // Counts the rows that have a label, over all files.
  std::int64_t unlabelled_ = 0;
  std::string first_unlabelled_;
};

}  // namespace

ColumnPlan plan_tables(std::span<const Shard> shards, RowCollector& collector) {
  DataProfile data{collector.options()};
  for (const Shard& shard : shards) {
    TableFile file(shard.rows.open, collector.options());
    const Matches matches = data.begin_file(file.path(), file.columns());
    const char mark = file.likely_mark();
    while (file.next()) {
      for (std::size_t i = 0; i < matches.size(); ++i) {
        if (const auto column = matches[i]) data.profiles[i].add_cell(file.text_at(*column), mark);
      }
    }
  }
  ColumnPlan plan(std::move(data), ColumnSource::table);
  collector.classes().take_as_names(plan.label && plan.label->is_categorical);
  return plan;
}

bool lacks_labels(const Shard& shard, const ColumnPlan& plan, const DatasetOptions& options) {
  return plan.label && (plan.lacks_label(TableFile(shard.rows.open, options).columns()) ||
                        all_labels(shard, plan, options, [](std::string_view) { return false; }));
}

void collect_tables(std::span<const Shard> shards, TableUse use, ColumnPlan& plan,
                    RowCollector& collector) {
  if (plan.source == ColumnSource::features) plan.require_numbers(shards[0].rows.path);
  TableEncoder(use, plan, collector).read(shards);
}

}  // namespace troupe::detail
