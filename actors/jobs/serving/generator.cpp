#include <troupe/generator.hpp>

#include <cmath>

#include "actors/jobs/serving/generator_actor.hpp"

namespace troupe {
namespace detail {

/// What the copies of a `TokenStream` share.
struct SequenceHandle {
  std::shared_ptr<Endpoint> generator;  ///< It counts as a handle, so the generator keeps running.
  std::shared_ptr<Sequence> sequence;
};

namespace {

GeneratorActor& generator_of(const std::shared_ptr<Endpoint>& actor) {
  return static_cast<GeneratorActor&>(*actor);
}

void cancel_sequence(const SequenceHandle& handle) {
  send(generator_of(handle.generator), GeneratorActor::Cancel{handle.sequence});
}

void require_valid(const SamplingOptions& options) {
  const auto require = [](bool holds, std::string_view name, auto value, std::string_view rule) {
    if (!holds) fail(Errc::invalid_argument, "{} is {}, but must be {}", name, value, rule);
  };
  require(options.max_tokens >= 0, "max_tokens", options.max_tokens, "at least 0");
  require(options.temperature >= 0 && std::isfinite(options.temperature), "temperature",
          options.temperature, "a finite number of at least 0");
  require(options.top_k >= 0, "top_k", options.top_k, "at least 0");
  require(options.top_p > 0 && options.top_p <= 1, "top_p", options.top_p, "above 0 and at most 1");
}

void require_tokens(std::string_view what, const std::vector<Index>& tokens, Index vocabulary) {
  for (const Index token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    fail(Errc::invalid_argument, "{} has the token {}, but the model's are from 0 to {}", what,
         token, vocabulary - 1);
  }
}

}  // namespace
}  // namespace detail

using namespace detail;

Generator::Generator(const Parent& parent, const Predictor& model, const GeneratorOptions& options)
    : actor_(launch<GeneratorActor>(parent, options.name, model, options)) {}

bool Generator::is_decoder(const Predictor& model, const DecoderNames& names) {
  return std::ranges::count(model.inputs(), names.tokens, &Port::name) > 0 &&
         std::ranges::count(model.outputs(), names.logits, &Port::name) > 0 &&
         !cache_names(model.inputs(), model.outputs(), names).empty();
}

TokenStream Generator::generate(std::vector<std::int64_t> prompt, SamplingOptions options) const {
  actor_->process().require_own();
  require_valid(options);
  if (prompt.empty()) fail(Errc::invalid_argument, "the prompt has no token");
  const Index room = max_length() - std::ssize(prompt);
  if (options.max_tokens == 0)
    options.max_tokens = std::clamp<Index>(room, 1, SamplingOptions::default_max_tokens);
  if (options.max_tokens > room) {
    fail(Errc::invalid_argument,
         "the prompt is too long: its {} tokens and {} new ones exceed the limit of {}",
         prompt.size(), options.max_tokens, max_length());
  }
  require_tokens("the prompt", prompt, vocabulary_size());
  std::ranges::sort(options.stop);

  auto sequence = std::make_shared<Sequence>(Sequence{std::move(prompt), std::move(options)});
  TokenStream stream;
  stream.sequence_ =
      lease(std::make_shared<SequenceHandle>(SequenceHandle{actor_, sequence}), cancel_sequence);
  send(generator_of(actor_), GeneratorActor::Submit{std::move(sequence)});
  return stream;
}

void Generator::start_stop(Reply<void>& reply) const {
  send(generator_of(actor_), GeneratorActor::Drain{std::move(reply)});
}

void Generator::stop() const {
  block<void>(*actor_, "stop", [&](auto& reply) { start_stop(reply); });
}

GeneratorStats Generator::stats() const {
  actor_->process().require_own();
  return generator_of(actor_).stats();
}

std::int64_t Generator::max_length() const { return generator_of(actor_).max_length(); }
std::int64_t Generator::vocabulary_size() const {
  return generator_of(actor_).facts().vocabulary_size;
}
const std::string& Generator::obstacle() const { return generator_of(actor_).facts().obstacle; }

const std::shared_ptr<Endpoint>& TokenStream::endpoint() const {
  if (!sequence_) fail(Errc::invalid_argument, "the token stream is null");
  return sequence_->generator;
}

void TokenStream::start_next(Reply<std::optional<std::int64_t>>& reply) const {
  hand_over(generator_of(endpoint()), GeneratorActor::Next{sequence_->sequence, std::move(reply)});
}

std::optional<std::int64_t> TokenStream::next() const {
  return block<std::optional<std::int64_t>>(*endpoint(), "next",
                                            [&](auto& reply) { start_next(reply); });
}

void TokenStream::cancel() const noexcept {
  if (sequence_) cancel_sequence(*sequence_);
}

}  // namespace troupe
