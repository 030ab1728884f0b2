#include "io/events/event.hpp"

#include <bit>
#include <cstring>
#include <protozero/pbf_writer.hpp>

#include "io/events/format.hpp"
#include "io/files/file.hpp"

namespace troupe::detail {
namespace {

using protozero::pbf_writer;
using namespace event_format;

std::string verbatim(std::string_view text) {
  std::string block(text_indent);
  for (std::size_t i = 0; i < text.size(); ++i) {
    block += text[i];
    if (ends_line(text, i)) block += text_indent;
  }
  return block;
}

/// Adds a `Summary.Value` to `summary`, and returns its writer.
pbf_writer add_value(pbf_writer& summary, const std::string& tag) {
  if (tag.empty() || !is_utf8(tag))
    fail(Errc::invalid_argument, "a tag must be UTF-8, and not empty");
  pbf_writer writer(summary, summary_value);
  writer.add_string(value::tag, tag);
  return writer;
}

void encode(pbf_writer& summary, const ScalarEvent& scalar) {
  add_value(summary, scalar.tag).add_float(value::simple_value, static_cast<float>(scalar.value));
}

void name_plugin(pbf_writer& writer, const char* name) {
  pbf_writer metadata(writer, value::metadata);
  pbf_writer(metadata, plugin_data).add_string(plugin_name, name);
}

void encode(pbf_writer& summary, const TensorScalarEvent& scalar) {
  const Tensor& number = scalar.value;
  if (number.dtype() != f32 && number.dtype() != f64)
    fail(Errc::type_mismatch, "a scalar is f32 or f64, not {}", number.type());
  if (number.size() != 1)
    fail(Errc::shape_mismatch, "a scalar has one element, unlike {}", number.type());
  pbf_writer writer = add_value(summary, scalar.tag);
  {
    pbf_writer tensor(writer, value::tensor);
    tensor.add_enum(tensor_field::dtype, number.dtype() == f32 ? float_dtype : double_dtype);
    if (number.dtype() == f32) {
      tensor.add_float(tensor_field::floats, number.values<float>()[0]);
    } else {
      tensor.add_double(tensor_field::doubles, number.values<double>()[0]);
    }
  }
  name_plugin(writer, "scalars");
}

void encode(pbf_writer& summary, const BinnedHistogramEvent& binned) {
  add_value(summary, binned.tag).add_message(value::histogram, encode_histogram(binned.histogram));
}

void encode(pbf_writer& summary, const HistogramEvent& histogram) {
  const BinnedHistogramEvent binned{histogram.tag, bin_evenly(histogram.values)};
  encode(summary, binned);
  const double non_finite = static_cast<double>(histogram.values.size()) - binned.histogram.count;
  if (non_finite > 0) encode(summary, ScalarEvent{histogram.tag + "/non_finite", non_finite});
}

void encode(pbf_writer& summary, const ImageEvent& image) {
  add_value(summary, image.tag).add_message(value::image, encode_image(image.pixels));
}

void encode(pbf_writer& summary, const TextEvent& text) {
  if (!is_utf8(text.text)) fail(Errc::invalid_argument, "the text is not UTF-8");
  pbf_writer writer = add_value(summary, text.tag);
  {
    pbf_writer tensor(writer, value::tensor);
    tensor.add_enum(tensor_field::dtype, string_dtype);
    tensor.add_bytes(tensor_field::strings, text.is_markdown ? text.text : verbatim(text.text));
  }
  name_plugin(writer, "text");
}

void encode(pbf_writer& summary, const Trial& trial) {
  const auto add = [&](const std::string& tag, const std::string& content) {
    pbf_writer writer = add_value(summary, tag);
    pbf_writer metadata(writer, value::metadata);
    pbf_writer plugin(metadata, plugin_data);
    plugin.add_string(plugin_name, "hparams");
    plugin.add_bytes(plugin_content, content);
  };
  if (!trial.metric_tags.empty() || !trial.domains.empty())
    add("_hparams_/experiment", encode_experiment(trial));
  add("_hparams_/session_start_info", encode_session_start(trial));
  if (trial.has_succeeded) add("_hparams_/session_end_info", encode_session_success());
}

struct Encoder {
  pbf_writer& writer;

  void operator()(const VersionEvent& /*version*/) const {
    writer.add_string(event::file_version, "brain.Event:2");
  }
  void operator()(const GraphEvent& graph) const {
    writer.add_bytes(event::graph_def, encode_graph(graph.graph));
  }
  void operator()(const StartEvent& /*start*/) const {
    pbf_writer(writer, event::session_log).add_enum(session_status, session_started);
  }
  void operator()(const auto& tagged) const {
    pbf_writer summary(writer, event::summary);
    encode(summary, tagged);
  }
};

template <class T>
void write_number(std::string& records, std::size_t at, T number) {
  static_assert(std::endian::native == std::endian::little);
  std::memcpy(&records[at], &number, sizeof number);
}

}  // namespace

void append_record(std::string& records, const Event& event, std::int64_t step, EventTime time) {
  constexpr std::size_t largest_text = std::size_t{64} << 20U;
  if (const auto* text = std::get_if<TextEvent>(&event);
      text != nullptr && text->text.size() > largest_text) {
    fail(Errc::invalid_argument, "the text is over the limit of 64 MiB");
  }
  constexpr std::size_t length_bytes = 8;
  constexpr std::size_t checksum_bytes = 4;
  const std::size_t header = records.size();
  const std::size_t payload = header + length_bytes + checksum_bytes;
  try {
    records.resize(payload);
    pbf_writer writer(records);
    writer.add_double(event::wall_time, time.time_since_epoch().count());
    writer.add_int64(event::step, step);
    std::visit(Encoder{writer}, event);
    records.append(checksum_bytes, '\0');
  } catch (...) {
    records.resize(header);
    throw;
  }

  const std::uint64_t length = records.size() - payload - checksum_bytes;
  write_number(records, header, length);
  write_number(records, header + length_bytes,
               masked_checksum(std::as_bytes(std::span(&length, 1))));
  write_number(records, payload + length,
               masked_checksum(bytes_of(records).subspan(payload, length)));
}

}  // namespace troupe::detail
