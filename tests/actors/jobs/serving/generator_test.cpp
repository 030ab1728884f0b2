#include "tests/support/actors.hpp"
#include "tests/support/decoders.hpp"

namespace troupe::test {
namespace {

struct Generating : OnStage {
  Generator start(const GeneratorOptions& options = {}) const {
    return {runtime, model.predictor(runtime), options};
  }

  TinyDecoder model{};
  Tokens prompt{3, 1, 4, 1, 5, 9, 2, 6};
};

STAGE_TEST(Generating, GivesThePlainModelsGreedyTokensInChunksOfAnySize) {
  const Generator generator = start({.max_step_tokens = 1 + stage.choose(9)});
  EXPECT_EQ(generator.obstacle(), "");
  const TokenStream first = generator.generate(prompt, {.max_tokens = 6});
  stage.yield();
  const TokenStream second = generator.generate({7}, {.max_tokens = 9});
  EXPECT_EQ(all_of(first), model.greedy(prompt, 6));
  EXPECT_EQ(all_of(second), model.greedy({7}, 9));
  EXPECT_EQ(first.next(), std::nullopt);
  const GeneratorStats stats = generator.stats();
  EXPECT_EQ(stats.succeeded, 2);
  EXPECT_EQ(stats.prompt_tokens, 9);
  EXPECT_EQ(stats.generated_tokens, 15);
  EXPECT_EQ(stats.cache_bytes, 0);
}

STAGE_TEST(Generating, EndsAfterAStopToken) {
  Tokens wanted = model.greedy(prompt, 5);
  const std::int64_t last = wanted.back();
  wanted.erase(std::ranges::find(wanted, last) + 1, wanted.end());
  EXPECT_EQ(all_of(start().generate(prompt, {.stop = {99, last}})), wanted);
}

STAGE_TEST(Generating, ASeedGivesTheSameTokensAloneAndAmongOthers) {
  const Generator generator = start({.max_step_tokens = 5});
  const auto sample = [&](std::uint64_t seed) {
    return generator.generate(
        prompt, {.max_tokens = 12, .temperature = 3, .top_k = 9, .top_p = 0.9, .seed = seed});
  };
  const Tokens alone = all_of(sample(1));
  const std::array streams{sample(2), sample(1), sample(3)};
  EXPECT_EQ(all_of(streams[1]), alone);
  EXPECT_NE(all_of(streams[0]), alone);
}

LONG_STAGE_TEST(Generating, DrawsEachTokenAsOftenAsItsProbabilitySays) {
  constexpr int draws = 1500;
  const Generator generator = start();
  std::vector<double> shares = model.logits_after({7});
  for (double& share : shares) share = std::exp(share / 2);
  const double total = std::reduce(shares.begin(), shares.end());
  std::vector<double> counts(shares.size());
  for (std::uint64_t seed = 0; seed < draws; ++seed)
    ++counts[all_of(generator.generate({7}, {.max_tokens = 1, .temperature = 2, .seed = seed}))[0]];
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const double expected = draws * shares[i] / total;
    EXPECT_NEAR(counts[i], expected, (4 * std::sqrt(expected)) + 1) << i;
  }
}

STAGE_TEST(Generating, ALongPromptHoldsUpNeitherARunningSequenceNorAShortPrompt) {
  const Generator generator = start({.max_step_tokens = 4, .max_unread = 40});
  const TokenStream running = generator.generate({7}, {.max_tokens = 40});
  running.next();
  const GeneratorStats before = generator.stats();
  const TokenStream slow = generator.generate(Tokens(40, 1), {.max_tokens = 1});
  const TokenStream quick = generator.generate({1, 2}, {.max_tokens = 1});
  stage.run_until([&] { return generator.stats().succeeded == 1; });
  EXPECT_LT(generator.stats().prompt_tokens, 16);
  stage.run_until([&] { return generator.stats().succeeded == 2; });
  const GeneratorStats after = generator.stats();
  EXPECT_GE(after.steps - before.steps, 14);
  EXPECT_EQ(after.generated_tokens - before.generated_tokens, after.steps - before.steps + 2);
}

STAGE_TEST(Generating, ASlowReaderHoldsUpOnlyItsOwnSequence) {
  const Generator generator = start({.max_unread = 3});
  const TokenStream unread = generator.generate(prompt, {.max_tokens = 20});
  EXPECT_EQ(all_of(generator.generate({7}, {.max_tokens = 20})).size(), 20);
  stage.run_until_idle();
  EXPECT_EQ(generator.stats().generated_tokens, 23);
  EXPECT_EQ(all_of(unread), model.greedy(prompt, 20));
}

STAGE_TEST(Generating, CancellingOrDroppingAStreamFreesItsCacheWithinOneStep) {
  const MemoryScope scope = runtime.memory().nest();
  const Generator generator = start({.memory = scope, .max_unread = 40});
  const TokenStream other = generator.generate({7}, {.max_tokens = 39});
  TokenStream stream = generator.generate(prompt, {.max_tokens = 32});
  stream.next();
  stage.yield();
  const bool is_dropped = stage.choose(2) == 0;
  is_dropped ? void(stream = {}) : stream.cancel();
  stage.run_until([&] { return generator.stats().running < 2; });
  const GeneratorStats then = generator.stats();
  stage.run_until([&] { return generator.stats().cache_bytes <= 40 * TinyDecoder::token_bytes; });
  EXPECT_LE(generator.stats().steps, then.steps + 1);
  if (!is_dropped) EXPECT_FAILS(Errc::cancelled, "", stream.next());
  EXPECT_EQ(all_of(other).size(), 39);
  stage.run_until_idle();
  EXPECT_EQ(scope.live_bytes(), 0);
}

STAGE_TEST(Generating, ACancelledReadTakesNoToken) {
  const TokenStream stream = start().generate(prompt, {.max_tokens = 4});
  const auto read = stream.async_next(stage.capture());
  stage.yield();
  read.cancel();
  stage.run_until_idle();
  Tokens tokens = all_of(stream);
  if (read.succeeded()) tokens.insert(tokens.begin(), read.get().value_or(-1));
  EXPECT_EQ(tokens, model.greedy(prompt, 4));
}

STAGE_TEST(Generating, PastTheMemoryLimitASequenceWaitsOrIsRefused) {
  // Either limit has room for one sequence.
  constexpr std::int64_t bytes = 20 * TinyDecoder::token_bytes;
  GeneratorOptions options{.max_waiting = 1, .max_unread = 1};
  if (stage.choose(2) == 0) {
    options.max_cache_bytes = bytes;
  } else {
    options.memory = runtime.memory().nest({.max_bytes = bytes});
  }
  const Generator generator = start(options);
  const auto streams =
      several(3, [&](int) { return generator.generate(prompt, {.max_tokens = 5}); });
  EXPECT_FAILS(Errc::overloaded, "no cache memory free, and max_waiting is 1", streams[2].next());
  EXPECT_EQ(generator.stats().waiting, 1);
  EXPECT_EQ(generator.stats().cache_bytes, 13 * TinyDecoder::token_bytes);
  EXPECT_EQ(all_of(streams[0]), model.greedy(prompt, 5));
  EXPECT_EQ(all_of(streams[1]), model.greedy(prompt, 5));
  if (options.memory) EXPECT_FAILS(Errc::out_of_memory, "", generator.generate(prompt).next());
}

LONG_STAGE_TEST(Generating, CachesThatLeaveAStepNoRoomMakeWayAndLoseNoToken) {
  const MemoryScope scope = runtime.memory().nest({.max_bytes = 1 << 17});
  const Session session(runtime, model.graph, {.memory = scope});
  const Generator generator(runtime, Predictor(runtime, session, model.signature),
                            {.memory = scope, .max_step_tokens = 16, .max_unread = 40});
  const auto streams =
      several(50, [&](int) { return generator.generate(prompt, {.max_tokens = 40}); });
  const Tokens wanted = model.greedy(prompt, 40);
  for (const TokenStream& stream : streams) EXPECT_EQ(all_of(stream), wanted);
  EXPECT_GT(generator.stats().preemptions, 0);
}

LONG_STAGE_TEST(Generating, BadRequestsAreRefusedWithTheirCause) {
  const Generator generator = start();
  EXPECT_EQ(generator.max_length(), TinyDecoder::positions);
  EXPECT_EQ(start({.max_length = 9}).max_length(), 9);
  EXPECT_EQ(start({.max_cache_bytes = 700}).max_length(), 10);
  EXPECT_EQ(all_of(generator.generate(Tokens(45, 1))).size(), 3);
  constexpr Errc bad = Errc::invalid_argument;
  EXPECT_FAILS(bad, "too long: its 48 tokens and 1 new", generator.generate(Tokens(48, 1)));
  EXPECT_FAILS(bad, "the limit of 48", generator.generate(prompt, {.max_tokens = INT64_MAX}));
  EXPECT_FAILS(bad, "no token", generator.generate({}));
  EXPECT_FAILS(bad, "the token 16, but the model's are from 0 to 15", generator.generate({16}));
  EXPECT_FAILS(bad, "the token -1", generator.generate({-1}));
  EXPECT_FAILS(bad, "temperature is nan", generator.generate(prompt, {.temperature = NAN}));
  EXPECT_FAILS(bad, "top_p is 0", generator.generate(prompt, {.top_p = 0}));
  EXPECT_FAILS(bad, "top_k is -1", generator.generate(prompt, {.top_k = -1}));
  EXPECT_FAILS(bad, "max_tokens is -1", generator.generate(prompt, {.max_tokens = -1}));
  EXPECT_FAILS(bad, "needs 64 for each token", start({.max_cache_bytes = 100}));
  EXPECT_FAILS(bad, "at least 1", start({.max_unread = 0}));
  EXPECT_FAILS(bad, "null", TokenStream().next());
}

LONG_STAGE_TEST(Generating, IsToldUnusualNames) {
  for (auto* ports : {&model.signature.inputs, &model.signature.outputs}) {
    for (NamedValue& port : *ports) port.name = "my_" + port.name;
  }
  const Predictor predictor = model.predictor(runtime);
  DecoderNames names{"my_input_ids", "", "my_position_ids", "my_logits"};
  EXPECT_FAILS(Errc::invalid_argument, "no input \"input_ids\"", Generator(runtime, predictor));
  EXPECT_FALSE(Generator::is_decoder(predictor, names));
  EXPECT_FAILS(Errc::invalid_argument, "with its cache", Generator(runtime, predictor, {names}));
  names.cache = {{"my_past_keys", "my_present_keys"}};
  EXPECT_FAILS(Errc::unsupported, "nothing to give for the input \"my_past_values\"",
               Generator(runtime, predictor, {names}));
  names.cache["my_past_values"] = "my_present_values";
  EXPECT_TRUE(Generator::is_decoder(predictor, names));
  EXPECT_EQ(all_of(Generator(runtime, predictor, {names}).generate(prompt, {.max_tokens = 4})),
            TinyDecoder().greedy(prompt, 4));
}

LONG_STAGE_TEST(Generating, AModelWhoseTokensCannotShareAStepIsRunAsItIs) {
  const auto expect_obstacle = [&](const TinyDecoder& odd, const char* obstacle) {
    const Generator generator(runtime, odd.predictor(runtime), {.max_step_tokens = 3});
    EXPECT_THAT(generator.obstacle(), testing::HasSubstr(obstacle));
    const std::array streams{generator.generate(prompt, {.max_tokens = 9}),
                             generator.generate({7}, {.max_tokens = 9})};
    EXPECT_EQ(all_of(streams[0]), odd.greedy(prompt, 9));
    EXPECT_EQ(all_of(streams[1]), odd.greedy({7}, 9));
    EXPECT_EQ(generator.stats().steps, 18);
  };
  expect_obstacle(TinyDecoder([](const Value& logits) { return logits + (9 * mean(logits, 0)); }),
                  "does not keep the rows apart");
  // These masks would be wrong for a padded sequence: by chunks, and with the first key always
  // seen.
  expect_obstacle(TinyDecoder({}, [](auto& key, auto& query) { return equal(key / 6, query / 6); }),
                  "changes when the sequence is padded");
  expect_obstacle(
      TinyDecoder({}, [](auto& key,
                         auto& query) { return maximum(equal(key, 0), greater(key, query - 3)); }),
      "changes when the sequence is padded");
  const TinyDecoder window({}, [](auto& key, auto& query) { return greater(key, query - 3); });
  const Generator generator(runtime, window.predictor(runtime));
  EXPECT_EQ(generator.obstacle(), "");
  EXPECT_EQ(all_of(generator.generate(prompt, {.max_tokens = 9})), window.greedy(prompt, 9));
}

STAGE_TEST(Generating, ASequenceThatFailsTakesNoOtherWithIt) {
  const std::vector<double> marked = model.logits_after({7});
  const bool throws = stage.choose(2) == 0;
  const TinyDecoder faulty([&](const Value& logits) {
    const Value is_marked = less(abs(logits - marked[0]), 1e-5);
    if (!throws) return where(is_marked, NAN, logits);
    return logits + gather(logits.graph().constant(tensor({0.F})), cast(is_marked, i64));
  });
  const Generator generator(runtime, faulty.predictor(runtime));
  const std::array streams{generator.generate(prompt, {.max_tokens = 5}), generator.generate({7})};
  EXPECT_FAILS(Errc::invalid_argument, throws ? "gather" : "are not numbers", streams[1].next());
  EXPECT_EQ(all_of(streams[0]), model.greedy(prompt, 5));
  EXPECT_EQ(generator.stats().failed, 1);
}

STAGE_TEST(Generating, StopFinishesWhatWasAcceptedAndASupervisorCancelsIt) {
  const Supervisor home(runtime);
  const Generator generator(home, model.predictor(runtime), {.max_unread = 4});
  const TokenStream stream = generator.generate(prompt, {.max_tokens = 8});
  stage.yield();
  const Outcome<> stopped = generator.async_stop(stage.capture());
  EXPECT_FAILS(Errc::closed, "is stopping", generator.generate(prompt).next());
  EXPECT_FALSE(stopped.is_done());
  if (stage.choose(2) == 0) {
    EXPECT_EQ(all_of(stream), model.greedy(prompt, 8));
  } else {
    home.stop();
    EXPECT_FAILS(Errc::cancelled, "", all_of(stream));
  }
  stopped.get();
  EXPECT_EQ(generator.stats().cache_bytes, 0);
}

}  // namespace
}  // namespace troupe::test
