#pragma once

#include <sstream>
#include <string>

#include <troupe/batcher.hpp>

namespace troupe::server {

/// A batcher's statistics, in Prometheus' text format.
inline std::string metrics_of(const troupe::BatcherStats& stats) {
  std::ostringstream text;
  text.precision(12);
  const auto begin = [&](const std::string& name, const char* type, const char* help) {
    text << "# HELP troupe_" << name << ' ' << help << "\n# TYPE troupe_" << name << ' ' << type
         << '\n';
    return "troupe_" + name;
  };
  const auto number = [&](const char* name, const char* type, const char* help,
                          std::int64_t value) {
    const std::string full = begin(name, type, help);
    text << full << ' ' << value << '\n';
  };
  const auto histogram = [&](const char* name, const char* help,
                             const troupe::LatencyHistogram& times) {
    using Seconds = std::chrono::duration<double>;
    const std::string full = begin(name, "histogram", help);
    std::int64_t within = 0;
    for (const auto& [limit, count] : std::span(times.buckets).first(times.buckets.size() - 1))
      text << full << "_bucket{le=\"" << Seconds(limit).count() << "\"} " << (within += count)
           << '\n';
    text << full << "_bucket{le=\"+Inf\"} " << times.count << '\n'
         << full << "_sum " << Seconds(times.total).count() << '\n'
         << full << "_count " << times.count << '\n';
  };

  const std::string requests = begin("requests_total", "counter", "Requests that were answered.");
  for (const auto& [outcome, count] : {std::pair("succeeded", stats.succeeded),
                                       {"failed", stats.failed},
                                       {"refused", stats.refused},
                                       {"expired", stats.expired},
                                       {"cancelled", stats.cancelled}})
    text << requests << "{outcome=\"" << outcome << "\"} " << count << '\n';
  number("requests_waiting", "gauge", "Requests that wait for a batch.", stats.waiting);
  number("requests_running", "gauge", "Requests whose batch is running.", stats.running);
  number("batches_total", "counter", "Batches that were started.", stats.batches);
  number("batched_rows_total", "counter", "Rows in those batches.", stats.batched_rows);
  number("model_version", "gauge", "One more with each swap.", stats.version);
  histogram("request_seconds", "From a request's arrival to its success.", stats.latency);
  histogram("wait_seconds", "From a request's arrival to the start of its batch.", stats.wait_time);
  histogram("batch_seconds", "From the start of a batch to its end.", stats.run_time);
  return text.str();
}

}  // namespace troupe::server
