#include "io/datasets/readers.hpp"
#include "io/records/examples.hpp"
#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

using ByteStrings = std::vector<std::string>;
using WholeNumbers = std::vector<std::int64_t>;

std::int64_t length_of(const TfExample::mapped_type& list) {
  return std::visit([](const auto& values) { return std::ssize(values); }, list);
}

/// The list's number, or NaN unless it has exactly one.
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
  ExampleCollector(const Opener& open, RowCollector& collector)
      : stream_(open(), collector.options().skip_damaged), collector_(collector) {}

  void read(ColumnPlan& plan) {
    const Where where = [this] { return location_of(label_.name); };
    for (bool is_first = true; (example_ = stream_.next()); is_first = false) {
      if (is_first) begin(plan);
      collector_.add_features(image_.empty() ? std::as_bytes(numbers_of(features_)) : pixels());
      if (collector_.labels() == Labels::classes) collector_.add_class(class_of(), where);
      if (collector_.labels() == Labels::values) collector_.add_values(numbers_of({&label_, 1}));
    }
    collector_.count_skipped(stream_.skipped());
  }

 private:
  struct Feature {
    std::string name;
    std::int64_t length = 1;
  };

  std::string location_of(std::string_view name) const {
    return fmt::format("{}, feature {}", stream_.where(), in_quotes(name));
  }

  [[noreturn]] void refuse(std::string_view name, std::string_view reason) const {
    fail(Errc::bad_format, "{}: {}", location_of(name), reason);
  }

  const TfExample::mapped_type& list_of(const Feature& feature) const {
    const auto found = example_->find(feature.name);
    if (found == example_->end()) refuse(feature.name, "it is missing");
    if (const std::int64_t length = length_of(found->second); length != feature.length)
      refuse(feature.name,
             fmt::format("it has {} values, where {} are needed", length, feature.length));
    return found->second;
  }

  void begin(ColumnPlan& plan) {
    const Columns columns = columns_of(*example_);
    const auto feature_at = [&](std::size_t i) {
      return Feature{columns[i].name, length_of(example_->at(columns[i].name))};
    };
    plan.require_numbers(stream_.path());
    const ColumnPlan::Positions positions = plan.locate(stream_.path(), columns);
    std::int64_t total = 0;
    for (std::size_t i = 0; i < positions.features.size(); ++i) {
      const Feature& feature = features_.emplace_back(feature_at(positions.features[i]));
      plan.features[i].encoding.size = feature.length;
      total += feature.length;
      if (image_.empty() && std::holds_alternative<ByteStrings>(list_of(feature)))
        image_ = feature.name;
    }
    if (!image_.empty()) image_shape_ = image_shape();
    RowLayout layout{image_.empty() ? TensorType{f32, {total}} : TensorType{u8, image_shape_}};
    if (plan.label) label_ = feature_at(positions.label);
    if (collector_.labels() == Labels::values && label_.length != 1)
      layout.label_shape = {label_.length};
    collector_.begin_file(stream_.path(), layout);
  }

  /// Bytes could stand for anything, so they are pixels only if they fill a shape that is given.
  Shape image_shape() const {
    std::array<std::optional<std::int64_t>, 3> dims;
    for (const Feature& feature : features_) {
      if (feature.name == image_) continue;
      const std::string key = name_key(feature.name.substr(feature.name.rfind('/') + 1));
      const int axis = key == "height"                       ? 0
                       : key == "width"                      ? 1
                       : key == "depth" || key == "channels" ? 2
                                                             : -1;
      const auto* length = std::get_if<WholeNumbers>(&list_of(feature));
      if (axis < 0 || length == nullptr || length->size() != 1) {
        refuse(image_, fmt::format("it holds bytes, which cannot be joined with {}. Name one of "
                                   "them in the option \"ignore\"",
                                   in_quotes(feature.name)));
      }
      if (length->front() < 1 || length->front() > 1 << 16)
        refuse(feature.name, "it is not from 1 to 65,536");
      dims.at(axis) = length->front();
    }
    if (collector_.options().shape) return *collector_.options().shape;
    if (!dims[0] || !dims[1])
      refuse(image_, "it holds bytes. If each is a number, give the option \"shape\" of a row");
    return dims[2] ? Shape{*dims[0], *dims[1], *dims[2]} : Shape{*dims[0], *dims[1]};
  }

  Bytes pixels() const {
    const auto* strings = std::get_if<ByteStrings>(&list_of({image_, 1}));
    if (strings == nullptr) refuse(image_, "it holds numbers here, but bytes in the first record");
    const std::string& bytes = strings->front();
    if (bytes.starts_with("\x89PNG\r\n") ||
        (bytes.starts_with("\xFF\xD8\xFF") && std::ssize(bytes) != image_shape_.size()))
      fail(Errc::unsupported, "{}: it is an encoded image, and only raw pixels are supported",
           location_of(image_));
    if (std::ssize(bytes) != image_shape_.size() || image_shape() != image_shape_)
      refuse(image_,
             fmt::format("its {} bytes are not an image of {}", bytes.size(), image_shape_));
    return bytes_of(bytes);
  }

  /// The numbers of these features, end to end. They last until the next call.
  std::span<const float> numbers_of(std::span<const Feature> features) {
    numbers_.clear();
    for (const Feature& feature : features) {
      const auto& list = list_of(feature);
      if (const auto* whole = std::get_if<WholeNumbers>(&list)) {
        numbers_.insert(numbers_.end(), whole->begin(), whole->end());
        continue;
      }
      if (std::holds_alternative<ByteStrings>(list))
        refuse(feature.name, "it holds bytes, not numbers");
      for (const float value : std::get<std::vector<float>>(list)) {
        if (!std::isfinite(value))
          refuse(feature.name, fmt::format("{} is not a finite f32", value));
        numbers_.push_back(value);
      }
    }
    return numbers_;
  }

  std::string class_of() const {
    const auto& list = list_of({label_.name, 1});
    if (const auto* names = std::get_if<ByteStrings>(&list))
      return std::string(trimmed(names->front()));
    if (const auto* numbers = std::get_if<WholeNumbers>(&list)) return class_name(numbers->front());
    return class_name(std::get<std::vector<float>>(list).front());
  }

  ExampleStream stream_;
  RowCollector& collector_;
  std::optional<TfExample> example_;
  std::vector<Feature> features_;
  std::string image_;  // The feature that has the pixels, if there is one.
  Shape image_shape_;
  Feature label_;
  std::vector<float> numbers_;
};

}  // namespace

std::optional<ColumnPlan> plan_examples(std::span<const Shard> shards, RowCollector& collector) {
  DataProfile data{collector.options()};
  for (const Shard& shard : shards) {
    ExampleStream stream(shard.rows.open(), collector.options().skip_damaged);
    std::optional<TfExample> example = stream.next();
    if (!example) continue;
    const Columns columns = columns_of(*example);
    const Matches matches = data.begin_file(stream.path(), columns);
    for (; example && data.may_find_counter(); example = stream.next()) {
      for (std::size_t i = 0; i < matches.size(); ++i) {
        const auto found = matches[i] ? example->find(columns[*matches[i]].name) : example->end();
        data.profiles[i].add_number(found == example->end() ? NAN : only_number(found->second));
      }
    }
  }
  if (data.columns.empty()) return std::nullopt;
  return ColumnPlan(std::move(data), ColumnSource::examples);
}

void collect_examples(const Shard& shard, ColumnPlan& plan, RowCollector& collector) {
  ExampleCollector(shard.rows.open, collector).read(plan);
}

}  // namespace troupe::detail
