#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <troupe/graph.hpp>
#include <troupe/parent.hpp>
#include <troupe/summary_values.hpp>

namespace troupe {

struct SummaryWriterOptions {
  std::string name = "writer";
  /// In a `Cluster`, the rank whose disk holds the directory. Writers that name the same rank and
  /// directory write to the same runs. By default the directory is on rank 0, and each other rank N
  /// writes its runs under `rank-N/`.
  std::optional<int> rank{};
  std::string file_suffix{};  ///< Ends the name of each event file. Not for a `Cluster`.
};

/// Writes event files for TensorBoard. A writer owns no thread and keeps no file descriptor open.
/// Copies refer to the same writer, and any thread or worker may log to it.
///
/// A call completes as soon as its event is buffered, and has to wait only if the disk has fallen 4
/// MiB behind. Events reach the file within a second. They are also written on `flush`, when a
/// supervisor is joined, and when the writer stops. A disk failure does not fail the calls that
/// log. It is reported as a `TreeEvent`, and fails the next `flush` or `sync`.
///
/// A tag must be UTF-8, and not empty. TensorBoard expects the steps of each tag to increase, so
/// give each worker its own `run` or its own tags.
class SummaryWriter {
 public:
  SummaryWriter(const Parent& parent, std::filesystem::path directory,
                SummaryWriterOptions options = {});

  /// Returns a writer for the TensorBoard run in the subdirectory `name`, which must be a relative
  /// path with no `.` or `..` in it.
  SummaryWriter run(std::string_view name) const;
  /// Returns a writer for the same run, whose events bear `time` instead of the time of logging.
  SummaryWriter at(EventTime time) const;

  /// Logs every summary in `summaries`, the tensor that a session returns when it fetches a summary
  /// op or `Graph::summaries`.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_write(const Tensor& summaries, std::int64_t step, Token&& token = {}) const {
    return async_log({.kind = Kind::fetched, .step = step, .tensor = summaries},
                     std::forward<Token>(token));
  }
  void write(const Tensor& summaries, std::int64_t step) const;

  template <CompletionFor<void> Token = DefaultToken>
  auto async_scalar(std::string_view tag, double value, std::int64_t step,
                    Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "log",
        [sink = actor_.get(), entry = Scalar{run_, std::string(tag), value, step, time_}](
            auto& reply) mutable { start_scalar(*sink, entry, reply); },
        std::forward<Token>(token));
  }
  void scalar(std::string_view tag, double value, std::int64_t step) const;
  /// Logs a scalar if that takes no waiting. Otherwise, or if `scalar` would fail, it does nothing
  /// and returns false.
  bool try_scalar(std::string_view tag, double value, std::int64_t step) const;

  /// Logs a scalar as TensorFlow 2 does: as one f32 or f64, which keeps its precision in the file.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_tensor_scalar(std::string_view tag, const Tensor& value, std::int64_t step,
                           Token&& token = {}) const {
    return async_log(
        {.kind = Kind::tensor_scalar, .tag = std::string(tag), .step = step, .tensor = value},
        std::forward<Token>(token));
  }
  void tensor_scalar(std::string_view tag, const Tensor& value, std::int64_t step) const;

  /// NaN and infinities are left out, and counted in the scalar `<tag>/non_finite`.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_histogram(std::string_view tag, const Tensor& values, std::int64_t step,
                       Token&& token = {}) const {
    return async_log(
        {.kind = Kind::histogram, .tag = std::string(tag), .step = step, .tensor = values},
        std::forward<Token>(token));
  }
  void histogram(std::string_view tag, const Tensor& values, std::int64_t step) const;

  /// Logs a histogram with bins of your own.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_binned_histogram(std::string_view tag, BinnedHistogram histogram, std::int64_t step,
                              Token&& token = {}) const {
    return async_log({.kind = Kind::binned_histogram,
                      .tag = std::string(tag),
                      .step = step,
                      .histogram = std::move(histogram)},
                     std::forward<Token>(token));
  }
  void binned_histogram(std::string_view tag, BinnedHistogram histogram, std::int64_t step) const;

  /// TensorBoard shows the text verbatim, and not as Markdown.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_text(std::string_view tag, std::string_view text, std::int64_t step,
                  Token&& token = {}) const {
    return async_log(
        {.kind = Kind::text, .tag = std::string(tag), .step = step, .text = std::string(text)},
        std::forward<Token>(token));
  }
  void text(std::string_view tag, std::string_view text, std::int64_t step) const;

  /// TensorBoard renders the text as Markdown.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_markdown(std::string_view tag, std::string_view text, std::int64_t step,
                      Token&& token = {}) const {
    return async_log(
        {.kind = Kind::markdown, .tag = std::string(tag), .step = step, .text = std::string(text)},
        std::forward<Token>(token));
  }
  void markdown(std::string_view tag, std::string_view text, std::int64_t step) const;

  /// `pixels` is `[height, width]` or `[height, width, 1 to 4 channels]`. Integers run from 0 to
  /// 255, and floating point from 0 to 1.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_image(std::string_view tag, const Tensor& pixels, std::int64_t step,
                   Token&& token = {}) const {
    return async_log({.kind = Kind::image, .tag = std::string(tag), .step = step, .tensor = pixels},
                     std::forward<Token>(token));
  }
  void image(std::string_view tag, const Tensor& pixels, std::int64_t step) const;

  /// Logs the structure of `graph`, for TensorBoard's graph view.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_graph(const Graph& graph, Token&& token = {}) const {
    return async_log({.kind = Kind::graph, .graph = graph}, std::forward<Token>(token));
  }
  void graph(const Graph& graph) const;

  /// Logs this run's settings, as a row of TensorBoard's HParams table. `metric_tags` chooses the
  /// run's scalars that the table shows. If no run chooses any, it shows them all.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_hyperparameters(Hyperparameters values, std::vector<std::string> metric_tags = {},
                             Token&& token = {}) const {
    return async_trial({std::move(values), std::move(metric_tags)}, std::forward<Token>(token));
  }
  void hyperparameters(Hyperparameters values, std::vector<std::string> metric_tags = {}) const;

  /// Like `hyperparameters`, with the settings' domains and the run's status.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_trial(Trial row, Token&& token = {}) const {
    return async_log({.kind = Kind::trial, .trial = std::move(row)}, std::forward<Token>(token));
  }
  void trial(Trial row) const;

  /// Makes TensorBoard discard what earlier jobs logged to this run from `step` on. TensorBoard
  /// ignores the first such mark in a run, so a job that can resume must call this at every start,
  /// including its first.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_mark_start(std::int64_t step, Token&& token = {}) const {
    return async_log({.kind = Kind::start, .step = step}, std::forward<Token>(token));
  }
  void mark_start(std::int64_t step) const;

  /// Writes every event that was logged before this call, in all of this writer's runs. If events
  /// have been lost since the last flush, the call fails with the cause and the number lost.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_flush(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "flush", [self = *this](auto& reply) { self.start_flush(reply); },
        std::forward<Token>(token));
  }
  void flush() const;

  /// Flushes, and then syncs the files to the disk so that they survive a power cut.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_sync(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "sync", [self = *this](auto& reply) { self.start_sync(reply); },
        std::forward<Token>(token));
  }
  void sync() const;

 private:
  enum class Kind : std::uint8_t {
    fetched,
    tensor_scalar,
    histogram,
    binned_histogram,
    text,
    markdown,
    image,
    graph,
    trial,
    start
  };

  struct Scalar {
    std::string run;
    std::string tag;
    double value;
    std::int64_t step;
    std::optional<EventTime> time;
  };

  struct Entry {
    Kind kind;
    std::string tag{};
    std::int64_t step = 0;
    Tensor tensor{};
    std::string text{};
    std::optional<Graph> graph{};
    BinnedHistogram histogram{};
    Trial trial{};
  };

  template <class Token>
  auto async_log(Entry entry, Token&& token) const {
    return detail::initiate<void>(
        actor_, "log",
        [self = *this, entry = std::move(entry)](auto& reply) mutable {
          self.start_log(entry, reply);
        },
        std::forward<Token>(token));
  }
  void log(Entry entry) const;
  void start_log(Entry& entry, detail::Reply<void>& reply) const;
  static void start_scalar(detail::Endpoint& actor, Scalar& scalar, detail::Reply<void>& reply);
  void start_flush(detail::Reply<void>& reply) const;
  void start_sync(detail::Reply<void>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
  std::string run_;
  std::optional<EventTime> time_;
};

}  // namespace troupe
