#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <variant>

#include <troupe/graph.hpp>
#include <troupe/summary_values.hpp>

// TensorBoard's events, encoded as its event.proto and summary.proto define them.
namespace troupe::detail {

struct ScalarEvent {
  std::string tag;
  double value;
};
/// A scalar in TensorFlow 2's form.
struct TensorScalarEvent {
  std::string tag;
  Tensor value;
};
struct BinnedHistogramEvent {
  std::string tag;
  BinnedHistogram histogram;
};
struct HistogramEvent {
  std::string tag;
  Tensor values;
};
struct TextEvent {
  std::string tag;
  std::string text;
  bool is_markdown = false;
};
struct ImageEvent {
  std::string tag;
  Tensor pixels;
};
struct GraphEvent {
  Graph graph;
};
/// Makes TensorBoard forget the run's events from this step on.
struct StartEvent {};
/// The first event of every file.
struct VersionEvent {};

using Event = std::variant<ScalarEvent, TensorScalarEvent, HistogramEvent, BinnedHistogramEvent,
                           TextEvent, ImageEvent, GraphEvent, Trial, StartEvent, VersionEvent>;
using WallTime = std::chrono::system_clock::time_point;

/// Adds one record to `records`. For an event that cannot be logged it throws, and adds nothing.
void append_record(std::string& records, const Event& event, std::int64_t step, EventTime time);

/// Counts the finite elements of `values` in bins of equal width.
BinnedHistogram bin_evenly(const Tensor& values);

// The messages inside events.
std::string encode_histogram(const BinnedHistogram& histogram);
std::string encode_image(const Tensor& pixels);
std::string encode_graph(const Graph& graph);
/// The kinds of `HParamsPluginData`: the table's columns, this run's row, and its status.
std::string encode_experiment(const Trial& trial);
std::string encode_session_start(const Trial& trial);
std::string encode_session_success();

}  // namespace troupe::detail
