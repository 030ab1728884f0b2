#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <troupe/graph.hpp>
#include <troupe/parent.hpp>

namespace troupe {

struct SummaryWriterOptions {
  std::string name = "writer";
  /// In a `Cluster`, the rank whose disk has the directory. Writers that name one share its runs.
  /// By default it is that of rank 0, and the runs of rank N are under `rank-N/`.
  std::optional<int> rank;
};

/// Writes event files for TensorBoard. It owns no thread and holds no descriptor.
/// Copies refer to the same writer, and any thread or worker may log to it.
///
/// A call completes when its event is buffered, which waits only if the disk has fallen 4 MiB
/// behind. Events reach the file within a second, on `flush`, when a supervisor is joined, and when
/// the writer stops. A failure of the disk fails no call but `flush`, and is a `TreeEvent`.
///
/// Tags are UTF-8, and not empty. TensorBoard wants a tag's steps to rise, so give each worker its
/// own `run` or its own tags.
class SummaryWriter {
 public:
  SummaryWriter(const Parent& parent, std::filesystem::path directory,
                SummaryWriterOptions options = {});

  /// A writer for the run in the subdirectory `name`, which must stay inside this one.
  SummaryWriter run(std::string_view name) const;

  /// Logs all that a fetched summary, or a fetched `Graph::summaries`, holds.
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
        [sink = actor_.get(), entry = Scalar{run_, std::string(tag), value, step}](
            auto& reply) mutable { start_scalar(*sink, entry, reply); },
        std::forward<Token>(token));
  }
  void scalar(std::string_view tag, double value, std::int64_t step) const;

  /// NaN and infinities are left out, and counted in the scalar `<tag>/non_finite`.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_histogram(std::string_view tag, const Tensor& values, std::int64_t step,
                       Token&& token = {}) const {
    return async_log(
        {.kind = Kind::histogram, .tag = std::string(tag), .step = step, .tensor = values},
        std::forward<Token>(token));
  }
  void histogram(std::string_view tag, const Tensor& values, std::int64_t step) const;

  /// Shown as it is, not as Markdown.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_text(std::string_view tag, std::string_view text, std::int64_t step,
                  Token&& token = {}) const {
    return async_log(
        {.kind = Kind::text, .tag = std::string(tag), .step = step, .text = std::string(text)},
        std::forward<Token>(token));
  }
  void text(std::string_view tag, std::string_view text, std::int64_t step) const;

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

  /// Makes TensorBoard forget what earlier jobs logged to this run from `step` on. Call it at every
  /// start of a job that can resume, the first included, since a run's first mark does nothing.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_mark_start(std::int64_t step, Token&& token = {}) const {
    return async_log({.kind = Kind::start, .step = step}, std::forward<Token>(token));
  }
  void mark_start(std::int64_t step) const;

  /// Writes all that was logged before it, to any of this writer's runs. If any were lost since the
  /// last flush, it fails with the cause and their number.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_flush(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "flush", [self = *this](auto& reply) { self.start_flush(reply); },
        std::forward<Token>(token));
  }
  void flush() const;

  /// As `flush`, and then has the disk keep all that is written through a power cut.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_sync(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "sync", [self = *this](auto& reply) { self.start_sync(reply); },
        std::forward<Token>(token));
  }
  void sync() const;

 private:
  enum class Kind : std::uint8_t { fetched, histogram, text, image, graph, start };

  struct Scalar {
    std::string run;
    std::string tag;
    double value;
    std::int64_t step;
  };

  struct Entry {
    Kind kind;
    std::string tag{};
    std::int64_t step = 0;
    Tensor tensor{};
    std::string text{};
    std::optional<Graph> graph{};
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
};

}  // namespace troupe
