#include "tests/support/events.hpp"

#include <bit>
#include <boost/crc.hpp>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "tests/support/files.hpp"

// The field numbers are those of TensorBoard's event.proto, summary.proto and node_def.proto.
namespace troupe::test {
namespace {

using Kind = Logged::Kind;
using protozero::pbf_reader;

std::string_view take(std::string_view& rest, std::size_t count) {
  if (rest.size() < count) throw std::runtime_error("an event file ends inside a record");
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

template <class T>
T little_endian(std::string_view bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

std::string_view take_checked(std::string_view& rest, std::size_t count) {
  const std::string_view bytes = take(rest, count);
  boost::crc_optimal<32, 0x1EDC6F41, ~0U, ~0U, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t masked = std::rotr<std::uint32_t>(crc.checksum(), 15) + 0xA282EAD8U;
  if (little_endian<std::uint32_t>(take(rest, 4)) != masked)
    throw std::runtime_error("a wrong CRC");
  return bytes;
}

void read_histogram(pbf_reader histogram, Logged& logged) {
  while (histogram.next()) {
    if (histogram.tag() <= 5) {
      logged.numbers.push_back(histogram.get_double());
    } else if (histogram.tag() == 7) {
      const auto list = histogram.get_packed_double();
      logged.bucket_counts.assign(list.begin(), list.end());
    } else {
      histogram.skip();
    }
  }
}

Logged read_value(pbf_reader value) {
  Logged logged;
  while (value.next()) {
    if (value.tag() == 1) {
      logged.tag = value.get_string();
    } else if (value.tag() == 2) {
      logged.kind = Kind::scalar;
      logged.numbers = {value.get_float()};
    } else if (value.tag() == 4) {
      logged.kind = Kind::image;
      for (pbf_reader image = value.get_message(); image.next();) {
        if (image.tag() == 4) {
          logged.bytes = image.get_bytes();
        } else {
          logged.numbers.push_back(image.get_int32());
        }
      }
    } else if (value.tag() == 5) {
      logged.kind = Kind::histogram;
      read_histogram(value.get_message(), logged);
    } else if (value.tag() == 8) {
      logged.kind = Kind::text;
      for (pbf_reader tensor = value.get_message(); tensor.next(8);)
        logged.bytes = tensor.get_bytes();
    } else if (value.tag() == 9) {
      pbf_reader metadata = value.get_message();
      pbf_reader plugin = metadata.next(1) ? metadata.get_message() : pbf_reader();
      if (plugin.next(1) && plugin.get_string() == "hparams" && plugin.next(2)) {
        logged.kind = Kind::plugin;
        logged.bytes = plugin.get_bytes();
      }
    } else {
      value.skip();
    }
  }
  return logged;
}

GraphNode read_node(pbf_reader definition) {
  GraphNode node;
  while (definition.next()) {
    switch (definition.tag()) {
      case 1: node.name = definition.get_string(); break;
      case 2: node.op = definition.get_string(); break;
      case 3: node.inputs.push_back(definition.get_string()); break;
      default: definition.skip();
    }
  }
  return node;
}

void read_event(pbf_reader event, std::vector<Logged>& all) {
  const std::size_t first = all.size();
  std::int64_t step = 0;
  while (event.next()) {
    if (event.tag() == 2) {
      step = event.get_int64();
    } else if (event.tag() == 3) {
      all.push_back({.kind = Kind::version, .bytes = event.get_string()});
    } else if (event.tag() == 4) {
      all.push_back({.kind = Kind::graph});
      for (pbf_reader graph = event.get_message(); graph.next(1);) {
        all.back().nodes.push_back(read_node(graph.get_message()));
      }
    } else if (event.tag() == 5) {
      for (pbf_reader summary = event.get_message(); summary.next(1);) {
        all.push_back(read_value(summary.get_message()));
      }
    } else if (event.tag() == 7) {
      pbf_reader log = event.get_message();
      if (log.next(1) && log.get_enum() == 1) all.push_back({.kind = Kind::start});
    } else {
      event.skip();
    }
  }
  for (std::size_t i = first; i < all.size(); ++i) all[i].step = step;
}

}  // namespace

void read_event_file(const std::filesystem::path& path, std::vector<Logged>& all) {
  const std::string file = read_file(path);
  for (std::string_view rest = file; !rest.empty();) {
    const auto length = little_endian<std::uint64_t>(take_checked(rest, 8));
    const std::string_view payload = take_checked(rest, length);
    read_event(pbf_reader(payload.data(), payload.size()), all);
  }
}

std::vector<Logged> read_run(const std::filesystem::path& directory) {
  std::vector<Logged> all;
  for (const std::string& name : names_in(directory)) {
    if (name.starts_with("events.out.tfevents.")) read_event_file(directory / name, all);
  }
  return all;
}

std::vector<Logged> of_kind(std::vector<Logged> logged, Kind kind) {
  std::erase_if(logged, [kind](const Logged& entry) { return entry.kind != kind; });
  return logged;
}

Series read_series(const std::filesystem::path& directory, const std::string& tag) {
  Series series;
  for (const Logged& entry : of_kind(read_run(directory), Kind::scalar)) {
    if (entry.tag == tag) series.emplace_back(entry.step, entry.numbers[0]);
  }
  return series;
}

}  // namespace troupe::test
