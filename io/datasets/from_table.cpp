#include "io/arrays/array_file.hpp"
#include "io/datasets/readers.hpp"
#include "io/datasets/table_file.hpp"
#include "io/tables/numbers.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

bool is_missing(std::string_view cell, bool is_categorical) {
  return is_categorical ? cell.empty() : marks_missing(cell);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// As continents and countries have.
bool has_two_letter_codes(const ColumnProfile& column) {
  const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
  return column.is_text() && std::ranges::all_of(column.spellings(), [&](const std::string& word) {
           return word.size() == 2 && std::ranges::all_of(word, is_capital);
         });
}

/// Whether every label that the file has satisfies `holds`.
template <class Predicate>
bool all_labels(const Shard& shard, const ColumnPlan& plan, const DatasetOptions& options,
                Predicate holds) {
  TableFile file(shard.rows.open, options);
  const std::size_t label = plan.locate(file.path(), file.columns()).label;
  while (file.next()) {
    const std::string_view cell = file.text_at(label);
    if (!is_missing(cell, plan.is_label_categorical()) && !holds(cell)) return false;
  }
  return true;
}

/// Turns the rows of some tables into features and labels.
class TableEncoder {
 public:
  TableEncoder(std::span<const Shard> shards, TableUse use, ColumnPlan& plan,
               RowCollector& collector)
      : shards_(shards),
        use_(use),
        plan_(plan),
        encodings_(plan.encodings()),
        collector_(collector),
        options_(collector.options()),
        tallies_(encodings_.size()) {
    if (const ColumnProfile* label = plan.label_profile();
        label != nullptr && label->rows() > 0 && labelled_rows() == 0) {
      bad_file(shards[0].rows.path, "the label, column {}, is missing in every row",
               plan.label_shown());
    }
    for (std::size_t i = 0; i < encodings_.size(); ++i) {
      for (const std::string& known : encodings_[i].categories)
        tallies_[i].by_word_key.emplace(word_key(known), known);
    }
    if (use == TableUse::training_and_test && options_.hold_out > 0)
      is_held_out_ = rows_split_off(labelled_rows(), options_.hold_out, options_.seed);
  }

  void read() {
    // Most large tables have only numbers, and none missing. Their means can wait for the last
    // pass.
    bool fits_first = false;
    for (std::size_t i = 0; i < encodings_.size(); ++i)
      fits_first |= encodings_[i].is_text || plan_.feature_profile(i).missing() > 0;
    if (use_ != TableUse::test && fits_first) {
      for (const Shard& shard : shards_) for_each_row(shard, [&](TableFile& file) { tally(file); });
      fit();
    }
    row_ = 0;
    unlabelled_ = 0;
    tallies_features_ = use_ != TableUse::test && !fits_first;
    for (const Shard& shard : shards_) collect(shard);
    if (tallies_features_) fit();
    write_notes();
  }

 private:
  /// Of one feature's column.
  struct Tally {
    double sum = 0;
    std::int64_t numbers = 0;
    std::set<std::string> categories;
    std::map<std::string, std::string> by_word_key;
    std::int64_t missing = 0;
    std::int64_t unknown = 0;  ///< Cells of a category that no training row has.

    void add(float number) {
      sum += number;
      ++numbers;
    }
  };

  std::int64_t labelled_rows() const {
    const ColumnProfile* label = plan_.label_profile();
    if (label == nullptr) return encodings_.empty() ? 0 : plan_.feature_profile(0).rows();
    return label->rows() - (plan_.is_label_categorical() ? label->empty() : label->missing());
  }

  /// Throws if the present row's `category`, which is new, may be another spelling of a known one.
  void require_distinct(const TableFile& file, std::size_t feature,
                        const std::string& category) const {
    if (plan_.is_categorical(feature)) return;
    const auto& known = tallies_[feature].by_word_key;
    const auto like = known.find(word_key(category));
    if (like == known.end()) return;
    file.refuse(places_.features[feature],
                fmt::format("{} could be {} or another category. Spell them alike, or name the "
                            "column in the option \"categorical\" to keep them apart",
                            in_quotes(category), in_quotes(like->second)));
  }

  bool is_trained_on() const { return row_ >= is_held_out_.size() || !is_held_out_[row_]; }

  /// Calls `visit` at each row, but for those whose label is missing.
  template <class Visit>
  void for_each_row(const Shard& shard, Visit visit) {
    TableFile file(shard.rows.open, options_);
    places_ = plan_.locate(file.path(), file.columns());
    std::vector<std::size_t> numbers;
    for (std::size_t i = 0; i < encodings_.size(); ++i) {
      if (!encodings_[i].is_text) numbers.push_back(places_.features[i]);
    }
    file.set_number_columns(std::move(numbers));
    const bool has_label = plan_.label_profile() != nullptr;
    while (file.next()) {
      if (has_label && is_missing(file.text_at(places_.label), plan_.is_label_categorical())) {
        if (file.text_at(places_.label) == "NA" && has_two_letter_codes(*plan_.label_profile())) {
          file.refuse(places_.label,
                      "\"NA\" could be a class like the others, or missing. If it is a class, name "
                      "the column in the option \"categorical\", and if not, empty the cell");
        }
        if (unlabelled_++ == 0) first_unlabelled_ = file.place_of(places_.label);
        continue;
      }
      visit(file);
      ++row_;
    }
  }

  void tally(TableFile& file) {
    if (!is_trained_on()) return;
    for (std::size_t i = 0; i < encodings_.size(); ++i) {
      const std::size_t column = places_.features[i];
      if (!encodings_[i].is_text) {
        if (const std::optional<float> number = file.number_at(column)) tallies_[i].add(*number);
      } else if (!is_missing(file.text_at(column), plan_.is_categorical(i))) {
        const std::string category = tidy_text(file.text_at(column));
        if (!tallies_[i].categories.insert(category).second) continue;
        require_distinct(file, i, category);
        tallies_[i].by_word_key.emplace(word_key(category), category);
        if (std::ssize(tallies_[i].categories) > most_categories) {
          file.refuse(
              column,
              "the column is past the limit of 1,000 categories. Name it in the option \"ignore\"");
        }
      }
    }
  }

  void fit() {
    for (std::size_t i = 0; i < encodings_.size(); ++i) {
      const Tally& tally = tallies_[i];
      ColumnEncoding& encoding = encodings_[i];
      if (encoding.is_text) {
        encoding.categories.assign(tally.categories.begin(), tally.categories.end());
        encoding.size = std::ssize(encoding.categories);
      } else {
        encoding.fill = static_cast<float>(
            tally.sum / static_cast<double>(std::max<std::int64_t>(tally.numbers, 1)));
      }
    }
  }

  /// Files in the format of C4.5, as UCI's adult.test is, end each row with a full stop.
  bool ends_rows_with_full_stop(const Shard& shard) const {
    const ColumnProfile* label = plan_.label_profile();
    const auto has_stop = [](std::string_view cell) { return cell.ends_with('.'); };
    return use_ == TableUse::test && label != nullptr && label->is_text() &&
           std::ranges::none_of(label->spellings(), has_stop) && !options_.as_release_0_1 &&
           all_labels(shard, plan_, options_, has_stop);
  }

  void collect(const Shard& shard) {
    std::int64_t width = 0;
    for (const ColumnEncoding& encoding : encodings_) width += encoding.size;
    if (width > largest_row)
      bad_file(shard.rows.path, "a row is over the limit of 16,777,216 numbers");
    collector_.begin_file(shard.rows.path, {.features = {f32, {width}}});
    const bool has_full_stops = ends_rows_with_full_stop(shard);
    if (has_full_stops) {
      plan_.notes().push_back(fmt::format("dropped the full stop that ends every label of {}",
                                          shard.rows.path.string()));
    }
    std::vector<float> features(width);
    for_each_row(shard, [&](TableFile& file) {
      encode(file, features);
      collector_.add_features(std::as_bytes(std::span(features)));
      if (collector_.labels() == Labels::values)
        collector_.add_values(std::array{label_value(file)});
      if (collector_.labels() != Labels::classes) return;
      std::string name = plan_.is_label_categorical() ? std::string(file.text_at(places_.label))
                                                      : file.class_at(places_.label);
      if (has_full_stops && name.ends_with('.')) name.pop_back();
      collector_.add_class(name, [&] { return file.place_of(places_.label); });
    });
  }

  float label_value(TableFile& file) const {
    if (const std::optional<float> value = file.number_at(places_.label)) return *value;
    file.refuse(places_.label, "the label is missing");
  }

  void encode(TableFile& file, std::span<float> features) {
    for (std::size_t i = 0; i < encodings_.size(); ++i) {
      const ColumnEncoding& encoding = encodings_[i];
      const std::size_t column = places_.features[i];
      if (encoding.is_text) {
        encode_text(file, i, features.first(encoding.size));
      } else if (const std::optional<float> number = file.number_at(column)) {
        features[0] = *number;
        if (tallies_features_ && is_trained_on()) tallies_[i].add(*number);
      } else {
        if (!encoding.fill)
          file.refuse(column,
                      "the cell is missing, and only a table to train on gives a value to fill in");
        features[0] = *encoding.fill;
        ++tallies_[i].missing;
      }
      features = features.subspan(encoding.size);
    }
  }

  void encode_text(const TableFile& file, std::size_t feature, std::span<float> one_hot) {
    const std::string_view cell = file.text_at(places_.features[feature]);
    std::ranges::fill(one_hot, 0.F);
    if (is_missing(cell, plan_.is_categorical(feature))) {
      ++tallies_[feature].missing;
      return;
    }
    const std::string category = tidy_text(cell);
    const std::vector<std::string>& categories = encodings_[feature].categories;
    const auto found = std::ranges::equal_range(categories, category);
    if (found.empty()) {
      require_distinct(file, feature, category);
      ++tallies_[feature].unknown;
    } else {
      one_hot[found.begin() - categories.begin()] = 1;
    }
  }

  void write_notes() {
    std::vector<std::string>& notes = plan_.notes();
    if (unlabelled_ > 0) {
      notes.push_back(fmt::format("left out {} whose label is missing, from {} on",
                                  counted(unlabelled_, "row"), first_unlabelled_));
    }
    const char* of_set = use_ == TableUse::test ? " of the test set" : "";
    for (std::size_t i = 0; i < encodings_.size(); ++i) {
      const Tally& tally = tallies_[i];
      ColumnEncoding& encoding = encodings_[i];
      encoding.missing += tally.missing;
      if (tally.missing > 0) {
        notes.push_back(fmt::format(
            "filled {} in column {}{} with {}", counted(tally.missing, "missing cell"),
            plan_.feature_shown(i), of_set,
            encoding.fill ? fmt::format("the mean, {:.6g}", *encoding.fill) : "no category"));
      }
      if (tally.unknown > 0) {
        notes.push_back(
            fmt::format("gave no category to {} in column {}, whose text no training row has",
                        counted(tally.unknown, "test cell"), plan_.feature_shown(i)));
      }
    }
  }

  std::span<const Shard> shards_;
  TableUse use_;
  ColumnPlan& plan_;
  std::vector<ColumnEncoding>& encodings_;
  RowCollector& collector_;
  const DatasetOptions& options_;
  std::vector<Tally> tallies_;
  std::vector<bool> is_held_out_;
  bool tallies_features_ = false;  // While it encodes them.
  ColumnPlan::Places places_;      // In the file that is being read.
  std::size_t row_ = 0;            // Among those that have a label, in all files.
  std::int64_t unlabelled_ = 0;
  std::string first_unlabelled_;
};

}  // namespace

ColumnPlan plan_tables(std::span<const Shard> shards, RowCollector& collector) {
  Survey survey(collector.options());
  for (const Shard& shard : shards) {
    TableFile file(shard.rows.open, collector.options());
    const Matches matches = survey.begin_file(file.path(), file.columns());
    const char mark = file.likely_mark();
    while (file.next()) {
      for (std::size_t i = 0; i < matches.size(); ++i) {
        if (const auto column = matches[i]) survey.profile(i).add_cell(file.text_at(*column), mark);
      }
    }
  }
  ColumnPlan plan(std::move(survey), ColumnSource::table);
  collector.classes().take_as_names(plan.is_label_categorical());
  return plan;
}

bool lacks_labels(const Shard& shard, const ColumnPlan& plan, const DatasetOptions& options) {
  return plan.label_profile() != nullptr &&
         (plan.lacks_label(TableFile(shard.rows.open, options).columns()) ||
          all_labels(shard, plan, options, [](std::string_view) { return false; }));
}

void collect_tables(std::span<const Shard> shards, TableUse use, ColumnPlan& plan,
                    RowCollector& collector) {
  if (plan.source() == ColumnSource::features) plan.require_numbers(shards[0].rows.path);
  TableEncoder(shards, use, plan, collector).read();
}

}  // namespace troupe::detail
