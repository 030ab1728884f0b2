#include "io/records/examples.hpp"

#include <protozero/pbf_reader.hpp>

#include "io/files/checks.hpp"
#include "io/files/formats.hpp"

// From TensorFlow's example.proto and feature.proto: field 1 of an Example is its Features, whose
// field 1 is a map from names to a Feature. That has a list, whose field 1 is the values.
namespace troupe {
namespace detail {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;
using Feature = TfExample::mapped_type;

constexpr std::uint64_t largest_record = 256U << 20U;
enum ListField : std::uint8_t { bytes_list = 1, float_list = 2, int64_list = 3 };

/// protozero checks a field's wire type only by an assertion, so bad input must be caught here.
void require_wire(const pbf_reader& message, Wire wire) {
  if (message.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
}

/// Calls `take` with each message in field 1.
template <class Take>
void each_in_first_field(pbf_reader message, Take take) {
  while (message.next(1)) {
    require_wire(message, Wire::length_delimited);
    take(message.get_message());
  }
}

/// Follows protobuf's merging: a list of the same kind adds to the first, and another replaces it.
template <class T>
std::vector<T>& list_in(std::optional<Feature>& feature) {
  if (!feature || !std::holds_alternative<std::vector<T>>(*feature)) feature = std::vector<T>();
  return std::get<std::vector<T>>(*feature);
}

void add_values(pbf_reader list, std::vector<std::string>& values) {
  while (list.next(1)) {
    require_wire(list, Wire::length_delimited);
    values.push_back(list.get_bytes());
  }
}

// Numbers may be packed or not.

void add_values(pbf_reader list, std::vector<float>& values) {
  while (list.next(1)) {
    if (list.wire_type() == Wire::fixed32) {
      values.push_back(list.get_float());
      continue;
    }
    require_wire(list, Wire::length_delimited);
    const auto packed = list.get_packed_float();
    values.insert(values.end(), packed.begin(), packed.end());
  }
}

void add_values(pbf_reader list, std::vector<std::int64_t>& values) {
  while (list.next(1)) {
    if (list.wire_type() == Wire::varint) {
      values.push_back(list.get_int64());
      continue;
    }
    require_wire(list, Wire::length_delimited);
    for (const std::int64_t value : list.get_packed_int64()) values.push_back(value);
  }
}

void merge_feature(pbf_reader message, std::optional<Feature>& feature) {
  while (message.next()) {
    const auto field = message.tag();
    if (field <= int64_list) require_wire(message, Wire::length_delimited);
    switch (field) {
      case bytes_list: add_values(message.get_message(), list_in<std::string>(feature)); break;
      case float_list: add_values(message.get_message(), list_in<float>(feature)); break;
      case int64_list: add_values(message.get_message(), list_in<std::int64_t>(feature)); break;
      default: message.skip();
    }
  }
}

void add_entry(pbf_reader entry, TfExample& example) {
  constexpr int key = 1;
  constexpr int value = 2;
  std::string name;
  std::optional<Feature> feature;
  while (entry.next()) {
    const auto field = entry.tag();
    if (field <= value) require_wire(entry, Wire::length_delimited);
    switch (field) {
      case key: name = entry.get_string(); break;
      case value: merge_feature(entry.get_message(), feature); break;
      default: entry.skip();
    }
  }
  example.erase(name);
  if (feature) example.emplace(std::move(name), std::move(*feature));
}

/// Names the message in a record that is not an Example. An Event starts with its time, a double,
/// in field 1. A SequenceExample is an Example with a second message, in field 2.
std::string_view kind_of_record(std::string_view record) {
  constexpr std::string_view unknown = "data of some other kind";
  bool has_lists = false;
  try {
    for (pbf_reader fields(record.data(), record.size()); fields.next(); fields.skip()) {
      if (fields.tag() == 1 && fields.wire_type() == Wire::fixed64) return "a TensorBoard event";
      if (fields.tag() > 2 || fields.wire_type() != Wire::length_delimited) return unknown;
      has_lists = has_lists || fields.tag() == 2;
    }
  } catch (const protozero::exception&) {
    return unknown;
  }
  return has_lists ? "a tf.train.SequenceExample" : unknown;
}

}  // namespace

ExampleStream::ExampleStream(std::unique_ptr<Stream> input, bool skip_damaged)
    : input_(std::move(input)), skip_damaged_(skip_damaged) {
  // Otherwise a whole file of another format would be skipped as one damaged stretch.
  const std::string_view start = input_->peek(signature_bytes);
  if (record_length(start)) return;
  refuse_other_format(path(), start, FileFormat::tfrecord);
  if (start.size() >= record_header_size && !is_binary(start))
    bad_file(path(), "it is text, not a TFRecord file");
}

std::string ExampleStream::where() const {
  return fmt::format("{}: record {}, at byte {}", path().string(), number_, offset_);
}

void ExampleStream::note_damage(std::string_view what) {
  if (!skip_damaged_)
    fail(Errc::bad_format, "{}: {}. The option \"skip_damaged\" goes past it", where(), what);
  ++skipped_;
}

void ExampleStream::find_next_header() {
  input_->skip(1);
  for (std::string_view rest; !(rest = input_->peek(record_header_size)).empty(); input_->skip(1)) {
    // The upper 32 bits of a real length are zero, which rules out most offsets with no checksum.
    if (rest.size() >= record_header_size && rest.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
        record_length(rest)) {
      return;
    }
  }
}

std::optional<std::string_view> ExampleStream::next_record() {
  for (std::string_view header; !(header = input_->peek(record_header_size)).empty();) {
    offset_ = input_->position();
    ++number_;
    const std::optional<std::uint64_t> length = record_length(header);
    if (!length) {
      note_damage(header.size() < record_header_size ? "it is cut short" : "its length is damaged");
      find_next_header();
      continue;
    }
    if (*length > largest_record)
      fail(Errc::bad_format, "{}: it is over the limit of 256 MiB", where());
    const std::size_t size = record_header_size + *length + record_footer_size;
    const std::string_view record = input_->peek(size).substr(0, size);
    const auto data = checked_prefix(record.substr(record_header_size), *length);
    if (!data)
      note_damage(record.size() < size ? "it is cut short" : "it does not match its checksum");
    input_->skip(record.size());
    if (data) return data;
  }
  return std::nullopt;
}

std::optional<TfExample> ExampleStream::next() {
  const std::optional<std::string_view> record = next_record();
  if (!record) return std::nullopt;
  TfExample example;
  try {
    for (pbf_reader fields(record->data(), record->size()); fields.next(); fields.skip()) {
      // An Example has only field 1. Ignoring others would read any message as an empty Example.
      if (fields.tag() != 1) throw protozero::invalid_tag_exception();
    }
    each_in_first_field({record->data(), record->size()}, [&](pbf_reader features) {
      each_in_first_field(features, [&](pbf_reader entry) { add_entry(entry, example); });
    });
  } catch (const protozero::exception&) {
    // The record matches its checksum, so it is not damaged, but is another kind of message.
    fail(Errc::unsupported, "{}: it holds {}, which is unsupported. It is not a tf.train.Example",
         where(), kind_of_record(*record));
  }
  return example;
}

}  // namespace detail

TfRecordReader::TfRecordReader(const std::filesystem::path& path, const TfRecordOptions& options)
    : stream_(std::make_shared<detail::ExampleStream>(detail::open_stream(path),
                                                      options.skip_damaged)) {}

std::optional<TfExample> TfRecordReader::next() { return stream_->next(); }
std::int64_t TfRecordReader::skipped() const noexcept { return stream_->skipped(); }

}  // namespace troupe
