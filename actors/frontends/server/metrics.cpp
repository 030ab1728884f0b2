#include "actors/frontends/server/metrics.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <fstream>

#include "actors/frontends/server/json.hpp"

namespace troupe::server {
namespace {

double in_seconds(std::chrono::nanoseconds duration) {
  return std::chrono::duration<double>(duration).count();
}

std::string label(std::string_view name, std::string_view value) {
  std::string text;
  for (const char c : value) {
    if (c == '"' || c == '\\' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return fmt::format("{}=\"{}\"", name, text);
}

/// Collects samples in any order. The format needs those of one metric to be together.
class MetricsPage {
 public:
  void gauge(const char* name, const char* help, const std::string& labels, std::int64_t value) {
    add(family(name, "gauge", help), name, "", labels, value);
  }
  void counter(const char* name, const char* help, const std::string& labels, std::int64_t value) {
    add(family(name, "counter", help), name, "", labels, value);
  }
  /// `Stats` has a count for each outcome.
  template <class Stats>
  void outcomes(const char* name, const char* help, const std::string& labels, const Stats& stats) {
    for (const auto& [outcome, count] : {std::pair("succeeded", stats.succeeded),
                                         {"failed", stats.failed},
                                         {"refused", stats.refused},
                                         {"expired", stats.expired},
                                         {"cancelled", stats.cancelled}})
      counter(name, help, labels + ',' + label("outcome", outcome), count);
  }
  /// With no buckets, it is a summary.
  void histogram(const char* name, const char* help, const std::string& labels,
                 const LatencyHistogram& times) {
    std::string& text = family(name, times.buckets.empty() ? "summary" : "histogram", help);
    std::int64_t within = 0;
    for (const auto& [limit, count] : times.buckets) {
      const bool is_last = limit == std::chrono::nanoseconds::max();
      const std::string bound = is_last ? "+Inf" : fmt::format("{}", in_seconds(limit));
      add(text, name, "_bucket", labels + ',' + label("le", bound), within += count);
    }
    add(text, name, "_sum", labels, in_seconds(times.total));
    add(text, name, "_count", labels, times.count);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, lines] : families_) all += lines;
    return all;
  }

 private:
  std::string& family(const char* name, const char* type, const char* help) {
    std::string& text = families_[name];
    if (text.empty())
      text = fmt::format("# HELP troupe_{0} {1}\n# TYPE troupe_{0} {2}\n", name, help, type);
    return text;
  }
  static void add(std::string& text, const char* name, const char* suffix,
                  const std::string& labels, auto value) {
    text += fmt::format("troupe_{}{}{} {}\n", name, suffix,
                        labels.empty() ? "" : '{' + labels + '}', value);
  }

  std::map<std::string_view, std::string> families_;
};

std::int64_t resident_bytes() {
  std::int64_t size = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * ::sysconf(_SC_PAGESIZE);
}

void add_inference(MetricsPage& page, const std::string& labels, const BatcherStats& stats) {
  page.outcomes("requests_total", "Requests to infer that have ended.", labels, stats);
  page.gauge("requests_waiting", "Requests that wait for a batch.", labels, stats.waiting);
  page.gauge("requests_running", "Requests whose batch is running.", labels, stats.running);
  page.counter("batches_total", "Batches that were started.", labels, stats.batches);
  page.counter("batched_rows_total", "Rows in those batches.", labels, stats.batched_rows);
  page.gauge("model_version", "How often this version has been loaded in place.", labels,
             stats.version);
  page.histogram("request_seconds", "From a request's arrival to its success.", labels,
                 stats.latency);
  page.histogram("wait_seconds", "From a request's arrival to the start of its batch.", labels,
                 stats.wait_time);
  page.histogram("batch_seconds", "From the start of a batch to its end.", labels, stats.run_time);
}

void add_generation(MetricsPage& page, const std::string& labels, const GenerationStats& stats,
                    const GeneratorStats& generator) {
  page.outcomes("generations_total", "Requests to generate that have ended.", labels, stats);
  page.gauge("generations_waiting", "Sequences that wait for their first token.", labels,
             stats.waiting);
  page.gauge("generations_running", "Sequences that have had their first token.", labels,
             stats.running);
  page.counter("prompt_tokens_total", "Tokens of prompts that were computed.", labels,
               stats.prompt_tokens);
  page.counter("generated_tokens_total", "New tokens that were given.", labels,
               stats.generated_tokens);
  page.histogram("first_token_seconds", "From a request's arrival to its first token.", labels,
                 {.count = stats.first_tokens, .total = stats.time_to_first_tokens});
  page.gauge("cache_bytes", "Memory for the keys and values of sequences.", labels,
             generator.cache_bytes);
}

}  // namespace

std::string metrics_of(const Repository& repository, const HttpStats& http) {
  MetricsPage page;
  std::string last_name;
  for (const Repository::Model& model : repository.served()) {
    const std::string name = label("model", as_utf8(model->info.name));
    if (std::exchange(last_name, name) != name)
      page.gauge("model_memory_bytes", "The tensors of a model's versions.", name,
                 model->memory.live_bytes());
    const std::string labels = name + ',' + label("version", model->info.version);
    add_inference(page, labels, model->batcher.stats());
    if (const auto& generator = model->generation.generator)
      add_generation(page, labels, model->history->generation, generator->stats());
  }
  page.gauge("memory_bytes", "The tensors of all models.", "", repository.memory().live_bytes());
  page.gauge("memory_limit_bytes", "The limit on those.", "", repository.max_memory());
  page.gauge("resident_bytes", "All the memory of the process.", "", resident_bytes());
  page.gauge("upload_bytes", "The bodies of unanswered requests.", "", http.upload_bytes);
  page.gauge("response_bytes", "The responses that clients have yet to read.", "",
             http.response_bytes);
  page.gauge("connections", "Open connections.", "", http.connections);
  page.counter("connections_evicted_total", "Connections that were closed to make room.", "",
               http.evicted);
  page.counter("http_requests_total", "Requests on any route that have ended.", "", http.requests);
  page.counter("http_failures_total", "Those that failed, or whose client left.", "", http.failed);
  return page.text();
}

}  // namespace troupe::server
