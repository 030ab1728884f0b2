#include "actors/frontends/server/generation.hpp"

#include <fmt/core.h>

#include <boost/asio/steady_timer.hpp>
#include <random>

#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/served_model.hpp"

namespace troupe::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t most_id_bytes = 1024;

std::vector<std::int64_t> ids_of(const Json& list, std::string_view name) {
  const auto is_id = [](const Json& id) {
    return id.is_number_unsigned() && id.get<std::int64_t>() >= 0;
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_id))
    refuse(fmt::format("{} must be a list of token ids", name));
  return list;
}

double number_of(const Json& parameters, std::string_view name, double fallback) {
  const Json* value = find_member(&parameters, name);
  if (value != nullptr && !value->is_number()) refuse(fmt::format("{} must be a number", name));
  return value != nullptr ? value->get<double>() : fallback;
}

/// One request's sequence, which counts itself in its model's statistics.
class GenerateCall : public std::enable_shared_from_this<GenerateCall> {
 public:
  GenerateCall(std::shared_ptr<const ServedModel> model, GenerateRequest request,
               const asio::any_io_executor& executor)
      : model_(std::move(model)),
        request_(std::move(request)),
        deadline_(
            std::min(model_->config.deadline, request_.timeout.value_or(model_->config.deadline))),
        prompt_{std::ssize(request_.prompt), arrival_ + model_->config.deadline},
        is_admitted_(prompts().admits({prompt_.tokens, arrival_ + deadline_})),
        timer_(executor) {
    prompts().add(prompt_);
    ++stats().waiting;
  }
  GenerateCall(const GenerateCall&) = delete;
  GenerateCall& operator=(const GenerateCall&) = delete;
  ~GenerateCall() { end(&GenerationStats::cancelled); }

  bool has_ended() const {
    return state_ != &GenerationStats::waiting && state_ != &GenerationStats::running;
  }

  /// Gives the next token. The first call starts the sequence.
  Task<std::int64_t> next() {
    try {
      if (!stream_) start();
      timer_.expires_after(deadline_);
      timer_.async_wait([weak = weak_from_this()](const boost::system::error_code& /*error*/) {
        if (const auto self = weak.lock(); self && self->is_late()) self->stream_.cancel();
      });
      const std::optional<std::int64_t> token = co_await stream_.async_next();
      timer_.expires_at(Clock::time_point::max());
      if (!token) throw Error(Errc::failed, "the sequence ended early");
      count(*token);
      co_return *token;
    } catch (const Error& error) {
      if (error.code() == Errc::cancelled && is_late()) {
        end(&GenerationStats::expired);
        throw Error(Errc::deadline_exceeded,
                    fmt::format("the next token had not come at the deadline of {} ms",
                                deadline_ / std::chrono::milliseconds(1)));
      }
      if (error.code() == Errc::overloaded) end(&GenerationStats::refused);
      if (error.code() != Errc::cancelled) end(&GenerationStats::failed);
      throw;
    }
  }

  /// The JSON that gives `tokens` to the client.
  std::string answer(const std::vector<std::int64_t>& tokens) const {
    Json body{{"model_name", model_->info.name},
              {"model_version", model_->info.version},
              {"output_ids", tokens}};
    if (request_.id) body["id"] = *request_.id;
    if (finish_reason_ != nullptr) body["finish_reason"] = finish_reason_;
    return to_text(body);
  }

  /// Logs a failure of a stream that has begun, and gives the JSON that tells the client.
  std::string report(const Error& error) const {
    if (model_->log.admits_client_line()) {
      model_->log.write(fmt::format("a stream of {} failed after {} tokens: {}", model_->info.name,
                                    tokens_, error.message()));
    }
    return to_text({{"error", error.message()}});
  }

 private:
  using Counter = std::int64_t GenerationStats::*;

  const Generator& generator() const {
    return *model_->generation.generator;
  }  // NOLINT(*-optional-access)
  GenerationStats& stats() const { return model_->history->generation; }
  PromptQueue& prompts() const {
    model_->history->prompts.advance(Clock::now(), generator().stats().waiting > 0);
    return model_->history->prompts;
  }
  bool is_late() const { return stream_ && timer_.expiry() <= Clock::now(); }

  void start() {
    std::int64_t& max_tokens = request_.sampling.max_tokens;
    if (max_tokens == 0)
      max_tokens = std::clamp<std::int64_t>(generator().max_length() - prompt_.tokens, 1,
                                            SamplingOptions::default_max_tokens);
    // A prompt that is too long gets the generator's own error.
    if (!is_admitted_ && prompt_.tokens < generator().max_length())
      throw Error(Errc::overloaded, "the model has too many prompts to meet the deadline");
    stream_ = generator().generate(std::move(request_.prompt), request_.sampling);
  }

  void count(std::int64_t token) {
    if (state_ == &GenerationStats::waiting) {
      move_to(&GenerationStats::running);
      stats().prompt_tokens += prompt_.tokens;
      ++stats().first_tokens;
      stats().time_to_first_tokens += Clock::now() - arrival_;
    }
    ++stats().generated_tokens;
    if (++tokens_ == request_.sampling.max_tokens) finish_reason_ = "length";
    if (std::ranges::count(request_.sampling.stop, token) > 0) finish_reason_ = "stop";
    if (finish_reason_ != nullptr) end(&GenerationStats::succeeded);
  }

  void move_to(Counter state) {
    if (state_ == &GenerationStats::waiting)
      prompts().remove(prompt_, state == &GenerationStats::running);
    --(stats().*state_);
    ++(stats().*(state_ = state));
  }

  void end(Counter outcome) {
    if (has_ended()) return;
    move_to(outcome);
    model_->history->usage.add(outcome == &GenerationStats::succeeded, 1, arrival_);
  }

  std::shared_ptr<const ServedModel> model_;
  GenerateRequest request_;
  std::chrono::microseconds deadline_;
  Clock::time_point arrival_ = Clock::now();
  // It has the model's deadline, so that one client's short timeout does not get others refused.
  PromptQueue::Prompt prompt_;
  bool is_admitted_;
  asio::steady_timer timer_;
  TokenStream stream_;
  Counter state_ = &GenerationStats::waiting;
  std::int64_t tokens_ = 0;
  const char* finish_reason_ = nullptr;
};

/// The status has been sent, so a failure is the stream's last event.
Task<std::optional<std::string>> next_event(std::shared_ptr<GenerateCall> sequence) {
  if (sequence->has_ended()) co_return std::nullopt;
  try {
    const std::int64_t token = co_await sequence->next();
    co_return sequence->answer({token});
  } catch (const Error& error) {
    if (!sequence->has_ended()) throw;  // The client has left.
    co_return sequence->report(error);
  }
}

}  // namespace

Generation Generation::of(const Parent& parent, const Predictor& model,
                          const std::filesystem::path& file, GeneratorOptions options) {
  if (!Generator::is_decoder(model)) return {};
  try {
    DecoderConfig config = read_decoder_config(file);
    options.max_length = config.max_length;
    return {Generator(parent, model, options), std::move(config.stop)};
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    return {.obstacle = error.message()};
  }
}

GenerateRequest read_generate_request(std::string_view body, bool is_streamed,
                                      std::vector<std::int64_t> default_stop) {
  // The protocol lets a parameter be given in "parameters", or beside it.
  Json given = parse_object(body);
  if (find_member(&given, "text_input") != nullptr)
    refuse("text_input is not supported, since the server has no tokenizer. Give input_ids");
  if (const Json* inner = find_member(&given, "parameters")) {
    if (!inner->is_object()) refuse("parameters must be an object");
    for (const auto& [name, value] : inner->items()) {
      if (!given.emplace(name, value).second) refuse(excerpt(name) + " is given twice");
    }
  }
  given.erase("parameters");
  require_only(given, {"id", "input_ids", "max_tokens", "seed", "stop", "stream", "temperature",
                       "timeout", "top_k", "top_p"});
  if (flag_of(&given, "stream", is_streamed) != is_streamed)
    refuse("stream must be true for generate_stream, and false for generate");

  GenerateRequest request;
  if (find_member(&given, "id") != nullptr) request.id = string_of(&given, "id");
  // Every event of a stream repeats the id.
  if (request.id && request.id->size() > most_id_bytes)
    refuse(fmt::format("id is over the limit of {} bytes", most_id_bytes));
  request.prompt = ids_of(given["input_ids"], "input_ids");
  if (const std::int64_t timeout = count_of(&given, "timeout", 0); timeout > 0)
    request.timeout.emplace(timeout);
  if (count_of(&given, "max_tokens", 1) == 0) refuse("max_tokens must be at least 1");
  const Json* stop = find_member(&given, "stop");
  request.sampling = {
      .max_tokens = count_of(&given, "max_tokens", 0),
      .temperature = number_of(given, "temperature", 0),
      .top_k = count_of(&given, "top_k", 0),
      .top_p = number_of(given, "top_p", 1),
      .seed = static_cast<std::uint64_t>(count_of(&given, "seed", std::random_device()())),
      .stop = stop != nullptr ? ids_of(*stop, "stop") : std::move(default_stop)};
  return request;
}

Task<Response> generate(std::shared_ptr<const ServedModel> model, Request request,
                        bool is_streamed) {
  const Generation& generation = model->generation;
  if (!generation.generator) {
    throw Error(Errc::unsupported,
                "the model cannot generate: " +
                    (generation.obstacle.empty()
                         ? "it is not a language model with a cache of keys and values"
                         : generation.obstacle));
  }
  GenerateRequest parsed = read_generate_request(request.body, is_streamed, generation.stop);
  request = {};
  const auto sequence = std::make_shared<GenerateCall>(std::move(model), std::move(parsed),
                                                       co_await asio::this_coro::executor);
  std::vector<std::int64_t> tokens;
  do {
    tokens.push_back(co_await sequence->next());
  } while (!is_streamed && !sequence->has_ended());
  if (!is_streamed) co_return json_response(http::status::ok, sequence->answer(tokens));
  Response response = event_stream([sequence] { return next_event(sequence); });
  response.body = "data: " + sequence->answer(tokens) + "\n\n";
  co_return response;
}

}  // namespace troupe::server
