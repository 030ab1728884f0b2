#include "io/events/summary_reader.hpp"

#include <array>
#include <cstring>
#include <limits>

#include "io/events/format.hpp"

namespace troupe::detail {
namespace {

using namespace event_format;
using protozero::pbf_reader;
using protozero::tag_and_type;
using Wire = protozero::pbf_wire_type;
using Content = SummaryValue::Content;

std::string without_indent(std::string_view block) {
  std::string text;
  for (std::size_t i = 0; i < block.size(); ++i) {
    if ((i == 0 || ends_line(block, i - 1)) && block.substr(i).starts_with(text_indent))
      i += text_indent.size();
    if (i < block.size()) text += block[i];
  }
  return text;
}

LoggedRun::Histogram read_histogram(pbf_reader message) {
  std::array<double, 5> first_fields{};
  while (message.next()) {
    const std::size_t field = message.tag();  // Reading the value clears the tag.
    if (message.wire_type() == Wire::fixed64 && field <= first_fields.size()) {
      first_fields[field - 1] = message.get_double();
    } else {
      message.skip();
    }
  }
  const auto [min, max, count, sum, sum_of_squares] = first_fields;
  return {min, max, count, sum, sum_of_squares};
}

template <class Real>
void add_packed(protozero::data_view bytes, std::vector<double>& numbers) {
  for (std::size_t at = 0; at + sizeof(Real) <= bytes.size(); at += sizeof(Real)) {
    Real number = 0;
    std::memcpy(&number, bytes.data() + at, sizeof number);
    numbers.push_back(number);
  }
}

struct TensorElements {
  std::vector<double> numbers;  ///< The elements, if they are f32 or f64.
  std::vector<std::string> strings;
};

TensorElements read_elements(pbf_reader message) {
  pbf_reader types = message;
  const int dtype = types.next(tensor_field::dtype, Wire::varint) ? types.get_enum() : 0;
  TensorElements elements;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case tag_and_type(tensor_field::content, Wire::length_delimited): {
        const protozero::data_view bytes = message.get_view();
        if (dtype == float_dtype) add_packed<float>(bytes, elements.numbers);
        if (dtype == double_dtype) add_packed<double>(bytes, elements.numbers);
        break;
      }
      case tag_and_type(tensor_field::floats, Wire::length_delimited):
        add_packed<float>(message.get_view(), elements.numbers);
        break;
      case tag_and_type(tensor_field::doubles, Wire::length_delimited):
        add_packed<double>(message.get_view(), elements.numbers);
        break;
      case tag_and_type(tensor_field::floats, Wire::fixed32):
        elements.numbers.push_back(message.get_float());
        break;
      case tag_and_type(tensor_field::doubles, Wire::fixed64):
        elements.numbers.push_back(message.get_double());
        break;
      case tag_and_type(tensor_field::strings, Wire::length_delimited):
        elements.strings.push_back(message.get_bytes());
        break;
      default: message.skip();
    }
  }
  return elements;
}

std::optional<Content> content_of(TensorElements elements, std::string_view plugin) {
  auto& [numbers, strings] = elements;
  if (plugin == "scalars" && numbers.size() == 1) return static_cast<float>(numbers[0]);
  // Each bucket is its left edge, its right edge and its count.
  if (plugin == "histograms" && numbers.size() % 3 == 0) {
    constexpr double unknown = std::numeric_limits<double>::quiet_NaN();
    LoggedRun::Histogram histogram{.sum = unknown, .sum_of_squares = unknown};
    if (numbers.empty()) return histogram;
    histogram.min = numbers[0];
    histogram.max = numbers[numbers.size() - 2];
    for (std::size_t i = 2; i < numbers.size(); i += 3) histogram.count += numbers[i];
    return histogram;
  }
  if (plugin == "text" && !strings.empty()) {
    for (std::string& text : strings) text = without_indent(text);
    return SummaryValue::Texts{std::move(strings)};
  }
  // The width and the height come first.
  if (plugin == "images" && strings.size() > 2) {
    strings.erase(strings.begin(), strings.begin() + 2);
    return SummaryValue::Images{std::move(strings)};
  }
  return std::nullopt;
}

}  // namespace

protozero::data_view bytes_in(pbf_reader message, int field) {
  return message.next(field, Wire::length_delimited) ? message.get_view() : "";
}

std::optional<SummaryValue> SummaryReader::read(pbf_reader message) {
  std::string tag;
  std::optional<Content> content;
  std::optional<pbf_reader> tensor;
  std::string plugin;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case tag_and_type(value::tag, Wire::length_delimited): tag = message.get_string(); break;
      case tag_and_type(value::simple_value, Wire::fixed32): content = message.get_float(); break;
      case tag_and_type(value::histogram, Wire::length_delimited):
        content = read_histogram(message.get_message());
        break;
      case tag_and_type(value::image, Wire::length_delimited):
        content = SummaryValue::Images{{bytes_in(message.get_message(), image_bytes).to_string()}};
        break;
      case tag_and_type(value::tensor, Wire::length_delimited):
        tensor = message.get_message();
        break;
      case tag_and_type(value::metadata, Wire::length_delimited):
        plugin = bytes_in(pbf_reader(bytes_in(message.get_message(), plugin_data)), plugin_name)
                     .to_string();
        break;
      default: message.skip();
    }
  }
  if (tensor) {
    std::string& known = plugins_[tag];
    if (!plugin.empty()) known = std::move(plugin);
    content = content_of(read_elements(*tensor), known);
  }
  if (!content) return std::nullopt;
  return SummaryValue{std::move(tag), std::move(*content)};
}

}  // namespace troupe::detail
