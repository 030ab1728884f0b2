#include <troupe/summary_writer.hpp>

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
  const Location location = Location::of(parent, options.rank.value_or(0), "writer", options.name);
  if (!options.rank && location.is_remote())
    run_ = fmt::format("rank-{}", location.cluster->rank());
  std::shared_ptr<LogStore> store = LogStore::open(host_of(parent), directory, location.rank);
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

void SummaryWriter::start_log(Entry& entry, Reply<void>& reply) const {
  std::vector<Event> events;
  switch (entry.kind) {
    case Kind::fetched:
      for (Summary& summary : unpack_summaries(entry.tensor)) events.push_back(event_of(summary));
      break;
    case Kind::histogram:
      events.emplace_back(HistogramEvent{std::move(entry.tag), std::move(entry.tensor)});
      break;
    case Kind::text:
      events.emplace_back(TextEvent{std::move(entry.tag), std::move(entry.text)});
      break;
    case Kind::image:
      events.emplace_back(ImageEvent{std::move(entry.tag), std::move(entry.tensor)});
      break;
    case Kind::graph: events.emplace_back(GraphEvent{*entry.graph}); break;
    case Kind::hyperparameters:
      events.emplace_back(
          HyperparametersEvent{std::move(entry.hyperparameters), std::move(entry.metric_tags)});
      break;
    case Kind::start: events.emplace_back(StartEvent{});
  }
  send(static_cast<Sink&>(*actor_),
       Sink::Log{run_, std::move(events), entry.step, std::move(reply)});
}

void SummaryWriter::start_scalar(Endpoint& actor, Scalar& scalar, Reply<void>& reply) {
  auto& sink = static_cast<Sink&>(actor);
  const Event event = ScalarEvent{std::move(scalar.tag), scalar.value};
  if (sink.try_log(scalar.run, event, scalar.step)) {
    reply.succeed();
  } else {
    send(sink, Sink::Log{std::move(scalar.run), {event}, scalar.step, std::move(reply)});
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
  Scalar entry{run_, std::string(tag), value, step};
  block<void>(*actor_, "log", [&](auto& reply) { start_scalar(*actor_, entry, reply); });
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
  log({.kind = Kind::hyperparameters,
       .hyperparameters = std::move(values),
       .metric_tags = std::move(metric_tags)});
}

void SummaryWriter::mark_start(std::int64_t step) const {
  log({.kind = Kind::start, .step = step});
}

void SummaryWriter::flush() const {
  block<void>(*actor_, "flush", [&](auto& reply) { start_flush(reply); });
}

}  // namespace troupe
