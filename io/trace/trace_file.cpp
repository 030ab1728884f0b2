#include "io/trace/trace_file.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <set>

namespace troupe::detail {
namespace {

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

double microseconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

void write_trace(const Path& path, const std::vector<Span>& spans, std::int64_t dropped) {
  constexpr std::array categories{"op", "send", "message"};
  std::string text =
      fmt::format(R"({{"otherData":{{"troupe.format":1,"dropped_events":{}}},)", dropped);
  text += R"("traceEvents":[{"ph":"M","pid":1,"name":"process_name","args":{"name":"troupe"}})";
  const auto out = std::back_inserter(text);
  std::set<int> threads;
  for (const Span& span : spans) {
    const int track = span.thread + 2;  // Thread 0 means the kernel's idle task to Perfetto.
    if (threads.insert(span.thread).second) {
      fmt::format_to(
          out, R"(,{{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":"{}"}}}})",
          track, span.thread < 0 ? "other threads" : fmt::format("troupe-cpu-{}", span.thread));
    }
    text += ",\n";
    fmt::format_to(out,
                   R"({{"ph":"X","pid":1,"tid":{},"cat":"{}","name":{},"ts":{:.3f},"dur":{:.3f},)",
                   track, categories.at(static_cast<std::size_t>(span.kind)),
                   json_string(span.name), microseconds(span.begin), microseconds(span.duration));
    if (span.kind != Span::Kind::op) {
      fmt::format_to(out, R"("bind_id":"{:#x}","flow_{}":true,)", span.message,
                     span.kind == Span::Kind::send ? "out" : "in");
    }
    fmt::format_to(out, R"("args":{{"actor":{}}}}})", json_string(span.actor));
  }
  text += "]}\n";
  replace_file(real_files(), path, std::array{bytes_of(text)});
}

}  // namespace troupe::detail
