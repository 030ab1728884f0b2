#include "io/events/event_reader.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <ranges>

#include "io/events/format.hpp"
#include "io/events/summary_reader.hpp"

namespace troupe::detail {
namespace {

using namespace event_format;
using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

/// The records of one file, as it was when it was opened. Only one is in memory at a time.
class RecordStream {
 public:
  explicit RecordStream(File file) : file_(std::move(file)), size_(file_.size()) {}

  std::uint64_t offset() const { return offset_; }
  bool is_at_end() const { return offset_ == size_; }

  /// The next record, or nothing if it is torn or damaged. The bytes last until the next call.
  std::optional<std::string_view> next() {
    std::uint64_t length = 0;
    const std::optional<std::string_view> header = take_checked(sizeof length);
    if (!header) return std::nullopt;
    std::memcpy(&length, header->data(), sizeof length);
    return take_checked(length);
  }

 private:
  static constexpr std::uint64_t largest_record = std::uint64_t{2} << 30U;  // As for any protobuf.
  static constexpr std::size_t chunk_bytes = std::size_t{1} << 16U;

  /// Takes `count` bytes and their checksum, if they are there and agree.
  std::optional<std::string_view> take_checked(std::uint64_t count) {
    const std::uint64_t left = size_ - offset_;
    if (left < record_footer_size || count > left - record_footer_size) return std::nullopt;
    if (count > largest_record)
      bad_file(file_.path(), "a record of {} bytes is over the limit of 2 GiB", count);
    const std::size_t whole = count + record_footer_size;
    if (buffer_.size() - taken_ < whole) {
      const std::size_t kept = buffer_.erase(0, std::exchange(taken_, 0)).size();
      buffer_.resize(std::min(left, std::max(whole, chunk_bytes)));
      buffer_.resize(kept + file_.read(std::as_writable_bytes(std::span(buffer_).subspan(kept))));
      if (buffer_.size() < whole) return std::nullopt;
    }
    const auto bytes = checked_prefix(std::string_view(buffer_).substr(taken_), count);
    if (!bytes) return std::nullopt;
    taken_ += whole;
    offset_ += whole;
    return bytes;
  }

  File file_;
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
  std::string buffer_;
  std::size_t taken_ = 0;
};

/// Builds a `LoggedRun` from a run's events, which must come in order.
class RunBuilder {
 public:
  void add(pbf_reader message) {
    pbf_reader steps = message;
    const std::int64_t step = steps.next(event::step, Wire::varint) ? steps.get_int64() : 0;
    if (pbf_reader log(bytes_in(message, event::session_log));
        log.next(session_status, Wire::varint) && log.get_enum() == session_started &&
        std::exchange(has_started_, true) && !entries_.empty()) {
      entries_.back().restart = std::min(step, entries_.back().restart);
    }
    if (pbf_reader graph(bytes_in(message, event::graph_def)); graph) {
      graph_nodes_.clear();
      while (graph.next(graph_node, Wire::length_delimited))
        graph_nodes_.push_back(bytes_in(graph.get_message(), node_name).to_string());
    }
    for (pbf_reader summary(bytes_in(message, event::summary));
         summary.next(summary_value, Wire::length_delimited);) {
      if (std::optional<SummaryValue> value = summaries_.read(summary.get_message()))
        entries_.push_back({std::move(*value), step});
    }
  }

  LoggedRun finish() && {
    // One pass from the end, where a pass for each start mark would take quadratic time.
    std::int64_t restart = never;
    for (Entry& entry : std::views::reverse(entries_))
      restart = entry.restart = std::min(entry.restart, restart);
    LoggedRun run{.graph_nodes = std::move(graph_nodes_)};
    for (; !entries_.empty(); entries_.pop_front()) {
      Entry& entry = entries_.front();
      if (entry.restart == never || entry.step < entry.restart) add_by_tag(run, entry);
    }
    return run;
  }

 private:
  static constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

  struct Entry {
    SummaryValue value;
    std::int64_t step = 0;
    /// The earliest step of the start marks that come between this value and the next.
    std::int64_t restart = never;
  };

  static void add_by_tag(LoggedRun& run, Entry& entry) {
    auto& [tag, content] = entry.value;
    const auto add_all = [&](LoggedRun::Series<std::string>& series, auto& strings) {
      for (std::string& each : strings) series.emplace_back(entry.step, std::move(each));
    };
    if (const auto* scalar = std::get_if<float>(&content))
      run.scalars[tag].emplace_back(entry.step, *scalar);
    if (const auto* histogram = std::get_if<LoggedRun::Histogram>(&content))
      run.histograms[tag].emplace_back(entry.step, *histogram);
    if (auto* texts = std::get_if<SummaryValue::Texts>(&content)) add_all(run.texts[tag], *texts);
    if (auto* images = std::get_if<SummaryValue::Images>(&content))
      add_all(run.images[tag], *images);
  }

  SummaryReader summaries_;
  std::deque<Entry> entries_;
  std::vector<std::string> graph_nodes_;
  bool has_started_ = false;
};

}  // namespace

LoggedRun read_logged_run(FileSystem& files, const Path& directory) {
  std::vector<std::string> names = list_directory(files, directory);
  std::ranges::sort(names);
  RunBuilder builder;
  std::vector<std::string> damage;
  for (const std::string& name : names) {
    if (!name.starts_with(file_prefix)) continue;
    const Path path = directory / name;
    for (RecordStream records(File::open_to_read(files, path)); !records.is_at_end();) {
      const std::uint64_t offset = records.offset();
      const std::optional<std::string_view> record = records.next();
      if (!record) {
        damage.push_back(fmt::format("{} at byte {}", path.string(), offset));
        break;
      }
      try {
        builder.add({record->data(), record->size()});
      } catch (const protozero::exception&) {
        bad_file(path, "the record at byte {} is not an event", offset);
      }
    }
  }
  LoggedRun run = std::move(builder).finish();
  run.damage = std::move(damage);
  return run;
}

}  // namespace troupe::detail

troupe::LoggedRun troupe::read_logged_run(const std::filesystem::path& directory) {
  return detail::read_logged_run(detail::real_files(), directory);
}
