#include <cmath>

#include "engine/tensor/shapes.hpp"
#include "io/arrays/array_file.hpp"
#include "io/datasets/readers.hpp"
#include "io/records/examples.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

using ByteStrings = std::vector<std::string>;
using WholeNumbers = std::vector<std::int64_t>;

Index length_of(const TfExample::mapped_type& list) {
  return std::visit([](const auto& values) { return std::ssize(values); }, list);
}

/// NaN, unless it is one number.
double only_number(const TfExample::mapped_type& list) {
  if (length_of(list) != 1 || std::holds_alternative<ByteStrings>(list)) return NAN;
  const auto* whole = std::get_if<WholeNumbers>(&list);
  return whole != nullptr ? static_cast<double>(whole->front())
                          : std::get<std::vector<float>>(list).front();
}

Columns columns_of(const TfExample& example) {
  Columns columns;
  for (const auto& [name, list] : example) columns.push_back({name, columns.size()});
  return columns;
}

/// The first record says which features there are, and how long each is. They are taken in the
/// order of their names.
class ExampleCollector {
 public:
  ExampleCollector(const Opener& open, ColumnPlan& plan, RowCollector& collector)
      : stream_(open(), collector.options().skip_damaged),
        plan_(plan),
        collector_(collector),
        options_(collector.options()) {}

  void read() {
    const Where label_place = [this] { return place_of(label_); };
    for (bool is_first = true; (example_ = stream_.next()); is_first = false) {
      if (is_first) begin();
      if (image_.empty()) {
        numbers_.clear();
        for (const Part& part : parts_) append_numbers(part);
        collector_.add_features(std::as_bytes(std::span(numbers_)));
      } else {
        add_image();
      }
      if (collector_.labels() == Labels::classes) collector_.add_class(class_of(), label_place);
      if (options_.labels != Labels::values) continue;
      numbers_.clear();
      append_numbers({label_, label_length_});
      collector_.add_values(numbers_);
    }
    collector_.count_skipped(stream_.skipped());
  }

 private:
  struct Part {
    std::string name;
    Index length;
  };

  std::string place_of(std::string_view name) const {
    return fmt::format("{}, feature {}", stream_.where(), in_quotes(name));
  }

  [[noreturn]] void refuse(std::string_view name, std::string_view reason) const {
    fail(Errc::bad_format, "{}: {}", place_of(name), reason);
  }

  const TfExample::mapped_type& list_of(const Part& part) const {
    const auto found = example_->find(part.name);
    if (found == example_->end()) refuse(part.name, "it is missing");
    if (const Index length = length_of(found->second); length != part.length)
      refuse(part.name, fmt::format("it has {} values, where {} are needed", length, part.length));
    return found->second;
  }

  void begin() {
    const Columns columns = columns_of(*example_);
    plan_.require_numbers(stream_.path());
    const ColumnPlan::Places places = plan_.locate(stream_.path(), columns);
    RowLayout layout;
    if (options_.labels != Labels::none) {
      label_ = columns[places.label].name;
      label_length_ = length_of(example_->at(label_));
      if (options_.labels == Labels::values && label_length_ != 1)
        layout.label_shape = {label_length_};
    }
    Index total = 0;
    for (const std::size_t column : places.features) {
      const auto& list = example_->at(columns[column].name);
      total += parts_.emplace_back(Part{columns[column].name, length_of(list)}).length;
      if (image_.empty() && std::holds_alternative<ByteStrings>(list)) image_ = parts_.back().name;
    }
    layout.features = image_.empty() ? TensorType{f32, {total}} : TensorType{u8, image_shape()};
    if (layout.features.shape.size() > largest_row)
      fail(Errc::bad_format, "{}: it is over the limit of 16,777,216 numbers", stream_.where());
    for (std::size_t i = 0; i < parts_.size(); ++i) plan_.encodings()[i].size = parts_[i].length;
    image_shape_ = layout.features.shape;
    collector_.begin_file(stream_.path(), layout);
  }

  /// Bytes could stand for anything, so they are pixels only if they fill a shape that is given.
  Shape image_shape() const {
    std::array<std::optional<Index>, 3> dims;
    for (const Part& part : parts_) {
      if (part.name == image_) continue;
      const std::string key = name_key(part.name.substr(part.name.rfind('/') + 1));
      const int axis = key == "height"                       ? 0
                       : key == "width"                      ? 1
                       : key == "depth" || key == "channels" ? 2
                                                             : -1;
      const auto* length = std::get_if<WholeNumbers>(&list_of(part));
      if (axis < 0 || length == nullptr || length->size() != 1) {
        refuse(image_, fmt::format("it holds bytes, which cannot be joined with {}. Name one of "
                                   "them in the option \"ignore\"",
                                   in_quotes(part.name)));
      }
      if (length->front() < 1 || length->front() > 1 << 16)
        refuse(part.name, "it is not from 1 to 65,536");
      dims.at(axis) = length->front();
    }
    if (options_.shape) return *options_.shape;
    if (!dims[0] || !dims[1])
      refuse(image_, "it holds bytes. If each is a number, give the option \"shape\" of a row");
    return dims[2] ? Shape{*dims[0], *dims[1], *dims[2]} : Shape{*dims[0], *dims[1]};
  }

  void add_image() {
    const auto* strings = std::get_if<ByteStrings>(&list_of({image_, 1}));
    if (strings == nullptr) refuse(image_, "it holds numbers here, but bytes in the first record");
    const std::string& bytes = strings->front();
    if (bytes.starts_with("\x89PNG\r\n") ||
        (bytes.starts_with("\xFF\xD8\xFF") && std::ssize(bytes) != image_shape_.size()))
      fail(Errc::unsupported, "{}: it is an encoded image, and only raw pixels are supported",
           place_of(image_));
    if (std::ssize(bytes) != image_shape_.size() || image_shape() != image_shape_)
      refuse(image_,
             fmt::format("its {} bytes are not an image of {}", bytes.size(), image_shape_));
    collector_.add_features(bytes_of(bytes));
  }

  void append_numbers(const Part& part) {
    std::visit(
        [&]<class T>(const std::vector<T>& values) {
          if constexpr (std::same_as<T, std::string>) {
            refuse(part.name, "it holds bytes, not numbers");
          } else {
            for (const T value : values) {
              if (!std::isfinite(numbers_.emplace_back(static_cast<float>(value))))
                refuse(part.name, fmt::format("{} is not a finite f32", value));
            }
          }
        },
        list_of(part));
  }

  std::string class_of() const {
    const auto& list = list_of({label_, 1});
    if (const auto* names = std::get_if<ByteStrings>(&list))
      return std::string(trimmed(names->front()));
    if (const auto* numbers = std::get_if<WholeNumbers>(&list))
      return std::to_string(numbers->front());
    return class_name(std::get<std::vector<float>>(list).front());
  }

  ExampleStream stream_;
  ColumnPlan& plan_;
  RowCollector& collector_;
  const DatasetOptions& options_;
  std::optional<TfExample> example_;
  std::vector<Part> parts_;
  std::string image_;  // The part that has the pixels, if one has.
  Shape image_shape_;
  std::string label_;
  Index label_length_ = 1;
  std::vector<float> numbers_;
};

}  // namespace

std::optional<ColumnPlan> plan_examples(std::span<const Shard> shards, RowCollector& collector) {
  Survey survey(collector.options());
  for (const Shard& shard : shards) {
    ExampleStream stream(shard.rows.open(), collector.options().skip_damaged);
    std::optional<TfExample> example = stream.next();
    if (!example) continue;
    const Columns columns = columns_of(*example);
    const Matches matches = survey.begin_file(stream.path(), columns);
    for (; example && survey.may_find_counter(); example = stream.next()) {
      for (std::size_t i = 0; i < matches.size(); ++i) {
        const auto found = matches[i] ? example->find(columns[*matches[i]].name) : example->end();
        survey.profile(i).add_number(found == example->end() ? NAN : only_number(found->second));
      }
    }
  }
  if (survey.columns().empty()) return std::nullopt;
  return ColumnPlan(std::move(survey), ColumnSource::examples);
}

void collect_examples(const Shard& shard, ColumnPlan* plan, RowCollector& collector) {
  if (plan != nullptr) ExampleCollector(shard.rows.open, *plan, collector).read();
}

}  // namespace troupe::detail
