#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

// A reader of event files. It shares no code with troupe's writer, so a mistake cannot cancel out.
namespace troupe::test {

struct GraphNode {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;
};

/// An event, or one value of an event's summary.
struct Logged {
  enum class Kind : std::uint8_t { version, graph, start, scalar, histogram, text, image, plugin };

  Kind kind = Kind::version;
  std::int64_t step = 0;
  std::string tag;
  /// A scalar; a histogram's min, max, count, sum and sum of squares; or an image's height, width
  /// and channels.
  std::vector<double> numbers;
  std::vector<double> bucket_counts;
  std::string bytes;  ///< The version, the text, the PNG or the HParams plugin's data.
  std::vector<GraphNode> nodes;
};

/// Appends a file's events to `all`. Throws at a wrong checksum, or if it ends inside a record.
void read_event_file(const std::filesystem::path& path, std::vector<Logged>& all);
/// The same for the files of one run, in order of name.
std::vector<Logged> read_run(const std::filesystem::path& directory);
std::vector<Logged> of_kind(std::vector<Logged> logged, Logged::Kind kind);

using Series = std::vector<std::pair<std::int64_t, double>>;
Series read_series(const std::filesystem::path& directory, const std::string& tag);

}  // namespace troupe::test
