#include "io/events/event_reader.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <protozero/pbf_reader.hpp>

#include "io/events/format.hpp"

namespace troupe::detail {
namespace {

/// One value of a summary, of the kinds that troupe writes.
struct LoggedValue {
  enum class Kind : std::uint8_t { scalar, histogram, text, image };

  Kind kind = Kind::scalar;
  std::string tag;
  std::int64_t step = 0;
  /// A scalar, or a histogram's min, max, count, sum and sum of squares.
  std::vector<double> numbers;
  std::string bytes;  ///< The text, or the PNG.
};

using namespace event_format;
using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;
using Kind = LoggedValue::Kind;

/// Takes `count` bytes and their checksum from `rest`, if they are there and agree.
std::optional<std::string_view> take_checked(std::string_view& rest, std::uint64_t count) {
  std::uint32_t checksum = 0;
  if (rest.size() < sizeof checksum || count > rest.size() - sizeof checksum) return std::nullopt;
  const std::string_view bytes = rest.substr(0, count);
  std::memcpy(&checksum, rest.data() + count, sizeof checksum);
  if (checksum != masked_checksum(bytes_of(bytes))) return std::nullopt;
  rest.remove_prefix(count + sizeof checksum);
  return bytes;
}

std::optional<std::string_view> take_record(std::string_view& rest) {
  std::uint64_t length = 0;
  const std::optional<std::string_view> header = take_checked(rest, sizeof length);
  if (!header) return std::nullopt;
  std::memcpy(&length, header->data(), sizeof length);
  return take_checked(rest, length);
}

std::string without_indent(std::string_view block) {
  std::string text;
  for (std::size_t i = 0; i < block.size(); ++i) {
    if ((i == 0 || ends_line(block, i - 1)) && block.substr(i).starts_with(text_indent))
      i += text_indent.size();
    if (i < block.size()) text += block[i];
  }
  return text;
}

/// Nothing, for a kind that troupe does not write.
std::optional<LoggedValue> read_value(pbf_reader message) {
  using protozero::tag_and_type;
  LoggedValue logged;
  std::optional<Kind> kind;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case tag_and_type(value::tag, Wire::length_delimited):
        logged.tag = message.get_string();
        break;
      case tag_and_type(value::simple_value, Wire::fixed32):
        kind = Kind::scalar;
        logged.numbers = {message.get_float()};
        break;
      case tag_and_type(value::histogram, Wire::length_delimited):
        kind = Kind::histogram;
        logged.numbers.assign(5, 0);  // Its first five fields.
        for (pbf_reader fields = message.get_message(); fields.next();) {
          const std::size_t field = fields.tag();  // Reading its value clears it.
          if (fields.wire_type() == Wire::fixed64 && field <= logged.numbers.size()) {
            logged.numbers[field - 1] = fields.get_double();
          } else {
            fields.skip();
          }
        }
        break;
      case tag_and_type(value::image, Wire::length_delimited):
        if (pbf_reader image = message.get_message();
            image.next(image_bytes, Wire::length_delimited)) {
          kind = Kind::image;
          logged.bytes = image.get_bytes();
        }
        break;
      case tag_and_type(value::tensor, Wire::length_delimited):
        if (pbf_reader text = message.get_message();
            text.next(tensor_string, Wire::length_delimited)) {
          kind = Kind::text;
          logged.bytes = without_indent(text.get_bytes());
        }
        break;
      default: message.skip();
    }
  }
  if (!kind) return std::nullopt;
  logged.kind = *kind;
  return logged;
}

void read_event(pbf_reader message, std::vector<LoggedValue>& values, bool& has_started) {
  pbf_reader steps = message;
  const std::int64_t step = steps.next(event::step, Wire::varint) ? steps.get_int64() : 0;
  if (pbf_reader log = message; log.next(event::session_log, Wire::length_delimited)) {
    pbf_reader fields = log.get_message();
    if (fields.next(session_status, Wire::varint) && fields.get_enum() == session_started &&
        std::exchange(has_started, true)) {
      std::erase_if(values, [step](const LoggedValue& earlier) { return earlier.step >= step; });
    }
  }
  if (!message.next(event::summary, Wire::length_delimited)) return;
  for (pbf_reader summary = message.get_message();
       summary.next(summary_value, Wire::length_delimited);) {
    if (std::optional<LoggedValue> logged = read_value(summary.get_message()))
      values.emplace_back(std::move(*logged)).step = step;
  }
}

void add_by_tag(LoggedRun& run, LoggedValue value) {
  auto& [kind, tag, step, numbers, bytes] = value;
  switch (kind) {
    case Kind::scalar: run.scalars[tag].emplace_back(step, static_cast<float>(numbers[0])); break;
    case Kind::histogram:
      run.histograms[tag].emplace_back(
          step, LoggedRun::Histogram{numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]});
      break;
    case Kind::text: run.texts[tag].emplace_back(step, std::move(bytes)); break;
    case Kind::image: run.images[tag].emplace_back(step, std::move(bytes));
  }
}

}  // namespace

LoggedRun read_logged_run(FileSystem& files, const Path& directory) {
  std::vector<std::string> names = list_directory(files, directory);
  std::ranges::sort(names);
  LoggedRun run;
  std::vector<LoggedValue> values;
  bool has_started = false;
  for (const std::string& name : names) {
    if (!name.starts_with(file_prefix)) continue;
    const Path path = directory / name;
    const std::string contents = read_whole_file(files, path);
    for (std::string_view rest = contents; !rest.empty();) {
      const std::size_t offset = contents.size() - rest.size();
      const std::optional<std::string_view> record = take_record(rest);
      if (!record) {
        run.damage.push_back(fmt::format("{} at byte {}", path.string(), offset));
        break;
      }
      try {
        read_event({record->data(), record->size()}, values, has_started);
      } catch (const protozero::exception&) {
        bad_file(path, "the record at byte {} is not an event", offset);
      }
    }
  }
  for (LoggedValue& value : values) add_by_tag(run, std::move(value));
  return run;
}

}  // namespace troupe::detail

troupe::LoggedRun troupe::read_logged_run(const std::filesystem::path& directory) {
  return detail::read_logged_run(detail::real_files(), directory);
}
