#include <troupe/summary_writer.hpp>

#include <cmath>

#include "actors/net/proxy.hpp"
#include "actors/services/summary/sink.hpp"
#include "engine/ops/summary.hpp"
#include "engine/tensor/storage.hpp"
#include "io/files/checks.hpp"

namespace troupe {

using namespace detail;

namespace {

Event event_of(Summary& summary) {
  std::string& tag = summary.tag;
  const Tensor& value = summary.value;
  if (summary.kind == Summary::Kind::histogram) return HistogramEvent{std::move(tag), value};
  if (summary.kind == Summary::Kind::image) return ImageEvent{std::move(tag), value};
  return ScalarEvent{std::move(tag), as_number(value)};
}

}  // namespace

SummaryWriter::SummaryWriter(const Parent& parent, std::filesystem::path directory,
                             SummaryWriterOptions options) {
  if (directory.empty()) fail(Errc::invalid_argument, "a summary writer needs a directory");
  if (options.file_suffix.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
    fail(Errc::invalid_argument, "the suffix of a file's name cannot hold a slash or a null");
  const Location location = Location::of(parent, options.rank.value_or(0), "writer", options.name);
  if (!options.rank && location.is_remote())
    run_ = fmt::format("rank-{}", location.cluster->rank());
  std::shared_ptr<LogStore> store =
      LogStore::open(host_of(parent), directory, location.rank, std::move(options.file_suffix));
  actor_ = launch<Sink>(parent, std::move(options.name), std::move(directory), std::move(store));
}

SummaryWriter SummaryWriter::run(std::string_view name) const {
  const Path path(name);
  const auto is_plain = [](const Path& part) {
    return !part.empty() && part != "." && part != "..";
  };
  if (name.empty() || name.find('\0') != std::string_view::npos || !is_utf8(name) ||
      path.is_absolute() || !std::ranges::all_of(path, is_plain)) {
    fail(Errc::invalid_argument,
         "\"{}\" cannot be a run: it must be a relative path in UTF-8, with no . or ..", name);
  }
  SummaryWriter writer = *this;
  writer.run_ = (Path(run_) / path).lexically_normal();
  return writer;
}

SummaryWriter SummaryWriter::at(EventTime time) const {
  if (!std::isfinite(time.time_since_epoch().count()))
    fail(Errc::invalid_argument, "the time of an event must be finite");
  SummaryWriter writer = *this;
  writer.time_ = time;
  return writer;
}

void SummaryWriter::start_log(Entry& entry, Reply<void>& reply) const {
  std::vector<Event> events;
  switch (entry.kind) {
    case Kind::fetched:
      for (Summary& summary : unpack_summaries(entry.tensor)) events.push_back(event_of(summary));
      break;
    case Kind::histogram:
      events.emplace_back(HistogramEvent{std::move(entry.tag), std::move(entry.tensor)});
      break;
    case Kind::binned_histogram:
      events.emplace_back(BinnedHistogramEvent{std::move(entry.tag), std::move(entry.histogram)});
      break;
    case Kind::tensor_scalar:
      events.emplace_back(TensorScalarEvent{std::move(entry.tag), std::move(entry.tensor)});
      break;
    case Kind::text:
    case Kind::markdown:
      events.emplace_back(
          TextEvent{std::move(entry.tag), std::move(entry.text), entry.kind == Kind::markdown});
      break;
    case Kind::image:
      events.emplace_back(ImageEvent{std::move(entry.tag), std::move(entry.tensor)});
      break;
    case Kind::graph: events.emplace_back(GraphEvent{*entry.graph}); break;
    case Kind::trial: events.emplace_back(std::move(entry.trial)); break;
    case Kind::start: events.emplace_back(StartEvent{});
  }
  send(static_cast<Sink&>(*actor_),
       Sink::Log{run_, std::move(events), entry.step, time_, std::move(reply)});
}

void SummaryWriter::start_scalar(Endpoint& actor, Scalar& scalar, Reply<void>& reply) {
  auto& sink = static_cast<Sink&>(actor);
  const Event event = ScalarEvent{std::move(scalar.tag), scalar.value};
  if (sink.try_log(scalar.run, event, scalar.step, scalar.time)) {
    reply.succeed();
  } else {
    send(sink,
         Sink::Log{std::move(scalar.run), {event}, scalar.step, scalar.time, std::move(reply)});
  }
}

void SummaryWriter::start_flush(Reply<void>& reply) const {
  hand_over(static_cast<Sink&>(*actor_), Sink::Flush{true, std::move(reply)});
}

void SummaryWriter::start_sync(Reply<void>& reply) const {
  static_cast<Sink&>(*actor_).sync(reply);
}

void SummaryWriter::sync() const {
  block<void>(*actor_, "sync", [&](auto& reply) { start_sync(reply); });
}

void SummaryWriter::log(Entry entry) const {
  block<void>(*actor_, "log", [&](auto& reply) { start_log(entry, reply); });
}

void SummaryWriter::write(const Tensor& summaries, std::int64_t step) const {
  log({.kind = Kind::fetched, .step = step, .tensor = summaries});
}

void SummaryWriter::scalar(std::string_view tag, double value, std::int64_t step) const {
  Scalar entry{run_, std::string(tag), value, step, time_};
  block<void>(*actor_, "log", [&](auto& reply) { start_scalar(*actor_, entry, reply); });
}

bool SummaryWriter::try_scalar(std::string_view tag, double value, std::int64_t step) const {
  return static_cast<Sink&>(*actor_).try_log(run_, ScalarEvent{std::string(tag), value}, step,
                                             time_);
}

void SummaryWriter::tensor_scalar(std::string_view tag, const Tensor& value,
                                  std::int64_t step) const {
  log({.kind = Kind::tensor_scalar, .tag = std::string(tag), .step = step, .tensor = value});
}

void SummaryWriter::binned_histogram(std::string_view tag, BinnedHistogram histogram,
                                     std::int64_t step) const {
  log({.kind = Kind::binned_histogram,
       .tag = std::string(tag),
       .step = step,
       .histogram = std::move(histogram)});
}

void SummaryWriter::markdown(std::string_view tag, std::string_view text, std::int64_t step) const {
  log({.kind = Kind::markdown, .tag = std::string(tag), .step = step, .text = std::string(text)});
}

void SummaryWriter::histogram(std::string_view tag, const Tensor& values, std::int64_t step) const {
  log({.kind = Kind::histogram, .tag = std::string(tag), .step = step, .tensor = values});
}

void SummaryWriter::text(std::string_view tag, std::string_view text, std::int64_t step) const {
  log({.kind = Kind::text, .tag = std::string(tag), .step = step, .text = std::string(text)});
}

void SummaryWriter::image(std::string_view tag, const Tensor& pixels, std::int64_t step) const {
  log({.kind = Kind::image, .tag = std::string(tag), .step = step, .tensor = pixels});
}

void SummaryWriter::graph(const Graph& graph) const { log({.kind = Kind::graph, .graph = graph}); }

void SummaryWriter::hyperparameters(Hyperparameters values,
                                    std::vector<std::string> metric_tags) const {
  trial({std::move(values), std::move(metric_tags)});
}

void SummaryWriter::trial(Trial row) const { log({.kind = Kind::trial, .trial = std::move(row)}); }

void SummaryWriter::mark_start(std::int64_t step) const {
  log({.kind = Kind::start, .step = step});
}

void SummaryWriter::flush() const {
  block<void>(*actor_, "flush", [&](auto& reply) { start_flush(reply); });
}

}  // namespace troupe
