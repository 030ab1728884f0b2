#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include <troupe/graph.hpp>

// TensorBoard's events, encoded as its event.proto and summary.proto define them.
namespace troupe::detail {

struct ScalarEvent {
  std::string tag;
  double value;
};
struct HistogramEvent {
  std::string tag;
  Tensor values;
};
struct TextEvent {
  std::string tag;
  std::string text;
};
struct ImageEvent {
  std::string tag;
  Tensor pixels;
};
struct GraphEvent {
  Graph graph;
};
struct HyperparametersEvent {
  std::map<std::string, std::variant<bool, double, std::string>> values;
  std::vector<std::string> metric_tags;
};
/// Makes TensorBoard forget the run's events from this step on.
struct StartEvent {};
/// The first event of every file.
struct VersionEvent {};

using Event = std::variant<ScalarEvent, HistogramEvent, TextEvent, ImageEvent, GraphEvent,
                           HyperparametersEvent, StartEvent, VersionEvent>;
using WallTime = std::chrono::system_clock::time_point;

/// Adds one record to `records`. For an event that cannot be logged it throws, and adds nothing.
void append_record(std::string& records, const Event& event, std::int64_t step, WallTime time);

// The messages inside events.
std::string encode_histogram(const Tensor& values, std::int64_t& non_finite);
std::string encode_image(const Tensor& pixels);
std::string encode_graph(const Graph& graph);
/// The two kinds of `HParamsPluginData`: the table's columns, and this run's row.
std::string encode_experiment(const HyperparametersEvent& event);
std::string encode_session_start(const HyperparametersEvent& event);

}  // namespace troupe::detail
