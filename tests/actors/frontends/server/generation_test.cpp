#include <csignal>

#include "actors/frontends/server/prompt_queue.hpp"
#include "tests/actors/frontends/server/served_folder.hpp"
#include "tests/support/decoders.hpp"

namespace troupe::test {
namespace {

using testing::HasSubstr;

/// Reads server-sent events one at a time.
class EventReader {
 public:
  EventReader(std::uint16_t port, const nlohmann::json& body)
      : stream_(asio::ip::tcp::endpoint(asio::ip::address_v4::loopback(), port)) {
    stream_ << HttpClient::request("POST /v2/models/lm/generate_stream", body.dump(),
                                   "Connection: close\r\n")
            << std::flush;
  }

  /// Null at the end of the stream.
  nlohmann::json next() {
    for (std::string line; std::getline(stream_, line);) {
      if (line.starts_with("data: ")) return nlohmann::json::parse(line.substr(6));
      other_lines += line;
    }
    return {};
  }
  Tokens next_tokens(std::size_t count) {
    Tokens tokens;
    while (tokens.size() < count) tokens.push_back((last = next()).at("output_ids").at(0));
    return tokens;
  }

  std::string other_lines;
  nlohmann::json last;

 private:
  asio::ip::tcp::iostream stream_;
};

class ServedDecoder : public ServedFolder {
 protected:
  static constexpr const char* route = "/v2/models/lm/generate";

  void install(const std::string& name) const {
    write("lm/1/model.onnx", read_file(data_file("decoders/" + name + "/model.onnx")));
  }

  /// What the library generates after `prompt`.
  Tokens expected(const std::string& name, const SamplingOptions& options) const {
    const Runtime runtime({.threads = 1});
    const Generator generator(
        runtime, Predictor::load(runtime, data_file("decoders/" + name + "/model.onnx")));
    return all_of(generator.generate(prompt, options));
  }

  Json request(const Json& parameters) const {
    return {{"input_ids", prompt}, {"parameters", parameters}};
  }
  /// Each event repeats the id, so a reader who does not read soon holds this sequence up.
  Json long_request(std::int64_t tokens = 50'000) const {
    return request({{"max_tokens", tokens}, {"id", std::string(1000, 'a')}});
  }
  static std::string of_model(const std::string& name, const std::string& more = "") {
    return name + R"({model="lm",version="1")" + more + "}";
  }

  const Tokens prompt{5, 9, 33, 7};
};

TEST_F(ServedDecoder, GivesTheLibrarysTokensWholeOrOneByOne) {
  install("gpt2");
  start({"--on-loop"});
  const Tokens greedy = expected("gpt2", {.max_tokens = 12});
  EXPECT_EQ(
      Json::parse(
          post(route, Json{{"id", "7"}, {"input_ids", prompt}, {"max_tokens", 12}}.dump()).body),
      (Json{{"id", "7"},
            {"model_name", "lm"},
            {"model_version", "1"},
            {"output_ids", greedy},
            {"finish_reason", "length"}}));

  const Tokens drawn =
      expected("gpt2", {.max_tokens = 12, .temperature = 3, .top_k = 9, .top_p = 0.9, .seed = 4});
  ASSERT_NE(drawn, greedy);
  EventReader events(port, request({{"max_tokens", 12},
                                    {"temperature", 3},
                                    {"top_k", 9},
                                    {"top_p", 0.9},
                                    {"seed", 4},
                                    {"stream", true}}));
  EXPECT_EQ(events.next_tokens(12), drawn);
  EXPECT_EQ(events.last.at("finish_reason"), "length");
  EXPECT_TRUE(events.next().is_null());
  EXPECT_THAT(events.other_lines, HasSubstr("Content-Type: text/event-stream; charset=utf-8"));

  EXPECT_EQ(metric(of_model("generated_tokens_total")), 24);
  EXPECT_EQ(metric(of_model("prompt_tokens_total")), 8);
  EXPECT_EQ(get("/v2/models/lm/stats").at("model_stats").at(0).at("inference_count"), 2);
}

TEST_F(ServedDecoder, TakesItsDefaultsFromTheFilesBesideTheModel) {
  install("mistral");
  const Tokens greedy = expected("mistral", {.max_tokens = 6});
  write("lm/1/config.json",
        Json{{"eos_token_id", greedy[0]}, {"max_position_embeddings", 10}}.dump());
  start();
  const Json stopped = Json::parse(post(route, request({}).dump()).body);
  EXPECT_EQ(stopped.at("output_ids"), Json::array({greedy[0]}));
  EXPECT_EQ(stopped.at("finish_reason"), "stop");
  EXPECT_EQ(
      Json::parse(post(route, request({{"stop", Json::array()}}).dump()).body).at("output_ids"),
      greedy);
  EXPECT_THAT(post(route, request({{"max_tokens", 7}}).dump()), is_refusal(400, "10"));
}

TEST_F(ServedDecoder, RefusesWhatItWouldNotHonourBeforeAStreamBegins) {
  install("gpt2");
  start();
  for (const auto& [body, cause] : std::vector<std::pair<Json, std::string>>{
           {{{"text_input", "Hello"}}, "no tokenizer"},
           {Json::object(), "input_ids must be a list"},
           {{{"input_ids", {1.5}}}, "input_ids must be a list"},
           {{{"input_ids", {64}}}, "64"},
           {{{"input_ids", Tokens(500, 1)}}, "160"},
           {{{"input_ids", prompt}, {"beams", 2}}, "beams"},
           {request({{"input_ids", prompt}}), "given twice"},
           {request({{"repetition_penalty", 2}}), "repetition_penalty"},
           {request({{"stop", "\n"}}), "stop must be a list"},
           {request({{"stream", false}}), "stream must be true"},
           {request({{"max_tokens", 0}}), "at least 1"},
           {request({{"top_p", 2}}), "top_p"},
           {request({{"temperature", "hot"}}), "temperature"}})
    EXPECT_THAT(post("/v2/models/lm/generate_stream", body.dump()), is_refusal(400, cause));
  EXPECT_EQ(metric(of_model("generations_waiting")), 0);
}

TEST_F(ServedDecoder, ASequenceWaitsForMemoryUntilItsDeadlineAndAClientWhoLeavesFreesIt) {
  install("mistral");
  start({"--max-waiting", "1", "--max-cache-bytes", "8M", "--deadline-ms", "600000"});
  const std::string& log = (server->wait_for(" tokens."), server->errors_so_far());
  const std::int64_t most = std::stoll(log.substr(log.find("up to ") + 6));
  std::optional<EventReader> holder(std::in_place, port, long_request(most - std::ssize(prompt)));
  holder->next_tokens(1);
  EXPECT_THAT(post(route, request({{"timeout", 1000}}).dump()), is_refusal(504, "deadline"));

  EventReader waiting(port, request({{"max_tokens", 3}}));
  wait_for_metric(of_model("generations_waiting"), 1);
  EXPECT_THAT(post("/v2/models/lm/generate_stream", request({}).dump()), is_refusal(503, ""));
  holder.reset();
  EXPECT_EQ(waiting.next_tokens(3), expected("mistral", {.max_tokens = 3}));
  wait_for_metric(of_model("cache_bytes"), 0);
  for (const std::string outcome : {"succeeded", "refused", "expired", "cancelled"})
    EXPECT_EQ(metric(of_model("generations_total", ",outcome=\"" + outcome + '"')), 1) << outcome;
}

TEST_F(ServedDecoder, AStreamGoesOnWithItsOwnModelThroughASwapAndAStop) {
  install("mistral");
  start();
  std::optional<EventReader> events(std::in_place, port, long_request());
  events->next_tokens(1);
  write_model("lm/1", 2);
  EXPECT_THAT(load("lm"), is_refusal(400, "cannot generate"));
  install("gemma");
  ASSERT_EQ(load("lm", R"({"parameters": {"force": true}})").status, 200);
  EXPECT_EQ(Json::parse(post(route, request({{"max_tokens", 8}}).dump()).body).at("output_ids"),
            expected("gemma", {.max_tokens = 8}));
  EXPECT_EQ(metric(of_model("generations_running")), 1);

  server->signal(SIGTERM);
  ASSERT_TRUE(server->wait_for("stopping"));
  const Tokens old = expected("mistral", {.max_tokens = 500});
  EXPECT_EQ(events->next_tokens(499), Tokens(old.begin() + 1, old.end()));
  events.reset();
  client.reset();
  EXPECT_EQ(server->finish().status, 0);
}

TEST_F(ServedDecoder, AFailureAfterTheFirstTokenIsTheLastEventAndIsLogged) {
  const TinyDecoder sound;
  const Tokens first = sound.greedy({7}, 1);
  const double second_logit = sound.logits_after({7, first[0]})[0];
  const TinyDecoder faulty([&](const Value& logits) {
    return where(less(abs(logits - second_logit), 1e-4), NAN, logits);
  });
  create_directories(scratch / "models/lm/1");
  write_onnx(scratch / "models/lm/1/model.onnx", faulty.signature, {});
  start();
  EventReader events(port, {{"input_ids", {7}}});
  EXPECT_EQ(events.next_tokens(1), first);
  EXPECT_THAT(events.next().at("error").get<std::string>(), HasSubstr("not numbers"));
  EXPECT_TRUE(events.next().is_null());
  EXPECT_TRUE(server->wait_for("a stream of lm failed after 1 tokens: "));
}

TEST(PromptQueue, AdmitsWhatTheMeasuredRateLeavesTimeFor) {
  using namespace std::chrono_literals;
  server::PromptQueue queue(100);
  const server::PromptQueue::Time start;
  const auto compute = [&](std::int64_t tokens, auto from, auto to) {
    queue.advance(start + from, false);
    queue.add({tokens, start});
    queue.advance(start + to, false);
    queue.remove({tokens, start}, true);
  };
  compute(1, 0s, 9s);  // This does not fill a step, and so is not measured.
  compute(1000, 9s, 10s);
  EXPECT_TRUE(queue.admits({1'000'000, start + 11s}));

  queue.add({1000, start + 14s});
  EXPECT_TRUE(queue.admits({900, start + 14s}));
  EXPECT_FALSE(queue.admits({900, start + 13s}));
  EXPECT_FALSE(queue.admits({1100, start + 99s}));  // The first would then be at risk.
  EXPECT_TRUE(queue.admits({10, start + 11s}));
  queue.add({10, start + 11s});
  EXPECT_FALSE(queue.admits({10, start + 14s}));
}

}  // namespace
}  // namespace troupe::test
