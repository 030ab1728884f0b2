#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/decoder_config.hpp>
#include <troupe/decoding.hpp>
#include <troupe/memory_scope.hpp>
#include <troupe/predictor.hpp>

namespace troupe {
namespace detail {
struct SequenceHandle;
}  // namespace detail

struct GeneratorOptions {
  DecoderNames names{};
  /// The most tokens in a sequence, with its prompt. The model's table of positions, if it has one,
  /// and `max_cache_bytes` limit that too. 0 sets no further limit.
  std::int64_t max_length = 0;
  /// The most memory for keys and values. A sequence starts once there is room for its prompt and
  /// its `max_tokens`, so it never runs out later.
  std::int64_t max_cache_bytes = std::int64_t{1} << 30;
  /// The scope that counts the keys and values. A sequence also waits for room in this scope, as
  /// long as others of the same generator are running. Otherwise it fails with the scope's error.
  std::optional<MemoryScope> memory{};
  /// The most tokens that one step computes. A longer prompt is divided over several steps.
  std::int64_t max_step_tokens = 128;
  /// The most sequences that may wait for memory. One more fails with `Errc::overloaded`.
  std::int64_t max_waiting = 1024;
  /// A sequence pauses while this many of its tokens are unread.
  std::int64_t max_unread = 16;
  std::string name = "generator";
};

/// A snapshot of a generator's counters. Each sequence is in exactly one of the counts from
/// `refused` to `cancelled`.
struct GeneratorStats {
  std::int64_t refused = 0;  ///< The generator was overloaded, or was stopping.
  std::int64_t waiting = 0;  ///< For cache memory.
  std::int64_t running = 0;  ///< This includes those that are paused for their readers.
  std::int64_t succeeded = 0;
  std::int64_t failed = 0;
  std::int64_t cancelled = 0;

  std::int64_t steps = 0;  ///< Runs of the model.
  /// How often a step lacked working memory, so that a sequence gave up its cache to wait again.
  std::int64_t preemptions = 0;
  std::int64_t prompt_tokens = 0;  ///< A prompt counts again after a preemption.
  std::int64_t generated_tokens = 0;
  std::int64_t cache_bytes = 0;  ///< What the running sequences have reserved.
};

/// The tokens of one sequence. Copies refer to the same stream and may be used from any thread.
/// Dropping the last copy cancels the sequence.
class TokenStream {
 public:
  /// A null stream. Using it throws.
  TokenStream() = default;
  explicit operator bool() const noexcept { return sequence_ != nullptr; }

  /// Gives the next token, or nothing once the sequence has ended. If the sequence was refused, has
  /// failed or was cancelled, this fails with its error. Cancelling the call takes no token, and
  /// leaves the sequence running.
  template <CompletionFor<std::optional<std::int64_t>> Token = DefaultToken>
  auto async_next(Token&& token = {}) const {
    return detail::initiate<std::optional<std::int64_t>>(
        endpoint(), "next", [self = *this](auto& reply) { self.start_next(reply); },
        std::forward<Token>(token));
  }
  std::optional<std::int64_t> next() const;

  /// Drops the unread tokens, and ends the sequence with `Errc::cancelled`. Its memory is free by
  /// the end of the step that is running. Safe to repeat.
  void cancel() const noexcept;

 private:
  friend class Generator;
  const std::shared_ptr<detail::Endpoint>& endpoint() const;
  void start_next(detail::Reply<std::optional<std::int64_t>>& reply) const;

  std::shared_ptr<detail::SequenceHandle> sequence_;
};

/// Decodes with a language model. Each step runs the model once, on the next tokens of all the
/// sequences that are ready, so sequences join and leave at any step. A sequence's tokens do not
/// depend on the others. Copies refer to the same generator and may be used from any thread.
class Generator {
 public:
  /// Uses the session and the weights of `model`, which can go on serving runs of its own. Throws
  /// `Errc::invalid_argument` if the model lacks an input or an output that `options.names` gives,
  /// and `Errc::unsupported` if it has other inputs, or ports of shapes that a generator cannot
  /// feed.
  Generator(const Parent& parent, const Predictor& model, const GeneratorOptions& options = {});

  /// Whether `model` has the inputs and outputs of a language model with a cache.
  static bool is_decoder(const Predictor& model, const DecoderNames& names = {});

  /// Starts a sequence, without waiting. Throws `Errc::invalid_argument` if the prompt is empty or
  /// has an id outside the vocabulary, if an option is out of range, or if the prompt and
  /// `max_tokens` together exceed `max_length()`.
  TokenStream generate(std::vector<std::int64_t> prompt, SamplingOptions options = {}) const;

  /// Refuses later sequences with `Errc::closed`, and completes when the earlier ones have computed
  /// their last tokens or been cancelled. Stopping the supervisor cancels them instead.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "stop", [self = *this](auto& reply) { self.start_stop(reply); },
        std::forward<Token>(token));
  }
  void stop() const;

  /// These four send no message, so they work on any thread at any time.
  GeneratorStats stats() const;
  /// The most tokens in a sequence, with its prompt.
  std::int64_t max_length() const;
  std::int64_t vocabulary_size() const;
  /// Empty, unless the graph does not show that tokens can share a step without affecting each
  /// other. It then says why not, and each step runs the model as it is, on a single sequence.
  const std::string& obstacle() const;

 private:
  void start_stop(detail::Reply<void>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
