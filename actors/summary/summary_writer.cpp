#include <troupe/summary_writer.hpp>

#include "actors/runtime/parts.hpp"
#include "actors/summary/sink.hpp"
#include "io/files/checks.hpp"

namespace troupe {

using namespace detail;

SummaryWriter::SummaryWriter(Runtime& runtime, std::filesystem::path directory) {
  if (directory.empty()) fail(Errc::invalid_argument, "a summary writer needs a directory");
  actor_ = launch<Sink>(runtime, std::move(directory));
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
  const auto event = [&]() -> Event {
    switch (entry.kind) {
      case Kind::scalar: return ScalarEvent{std::move(entry.tag), entry.number};
      case Kind::histogram: return HistogramEvent{std::move(entry.tag), std::move(entry.tensor)};
      case Kind::text: return TextEvent{std::move(entry.tag), std::move(entry.text)};
      case Kind::image: return ImageEvent{std::move(entry.tag), std::move(entry.tensor)};
      case Kind::graph: return GraphEvent{*entry.graph};
      case Kind::start: break;
    }
    return StartEvent{};
  };
  send(static_cast<Sink&>(*actor_), Sink::Log{run_, event(), entry.step, std::move(reply)});
}

void SummaryWriter::start_flush(Reply<void>& reply) const {
  send(static_cast<Sink&>(*actor_), Sink::Flush{true, std::move(reply)});
}

void SummaryWriter::log(Entry entry) const {
  block<void>(*actor_, [&](auto& reply) { start_log(entry, reply); });
}

void SummaryWriter::scalar(std::string_view tag, double value, std::int64_t step) const {
  log({.kind = Kind::scalar, .tag = std::string(tag), .step = step, .number = value});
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
void SummaryWriter::mark_start(std::int64_t step) const {
  log({.kind = Kind::start, .step = step});
}

void SummaryWriter::flush() const {
  block<void>(*actor_, [&](auto& reply) { start_flush(reply); });
}

}  // namespace troupe
