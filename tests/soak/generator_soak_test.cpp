#include "tests/support/actors.hpp"
#include "tests/support/decoders.hpp"

namespace troupe::test {
namespace {

/// Reads a stream at the pace that the schedule chooses.
struct TokenReader {
  Tokens wanted;
  TokenStream stream;
  std::optional<Outcome<std::optional<std::int64_t>>> read{};
  Tokens got{};
  bool is_read_cancelled = false;
  bool is_done = false;
  std::exception_ptr error{};

  void advance(const testkit::Stage& stage) {
    if (is_done || (read && !read->is_done())) return;
    const bool may_be_withdrawn = std::exchange(is_read_cancelled, false);
    if (read && read->succeeded()) {
      const std::optional<std::int64_t> token = read->get();
      if (token) got.push_back(*token);
      is_done = !token;
    } else if (read && !may_be_withdrawn) {
      error = read->error();
      is_done = true;
    }
    if (!is_done) read = stream.async_next(stage.capture());
  }
};

TEST(Soak, SequencesThatJoinLeaveAndAreCancelledEachGetTheirOwnTokens) {
  using testkit::by_chance;
  const std::vector<Tokens> prompts{{7}, {1, 2, 3}, Tokens(9, 5), {3, 1, 4, 1, 5, 9}};
  std::vector<Tokens> greedy;
  greedy.reserve(prompts.size());
  for (const Tokens& prompt : prompts) greedy.push_back(TinyDecoder().greedy(prompt, 6));

  const auto body = [&](testkit::Stage& stage) {
    const Supervisor home(stage.runtime());
    const MemoryScope scope = stage.runtime().memory().nest();
    const std::int64_t limit = (15 + stage.choose(30)) * TinyDecoder::token_bytes;
    const Generator generator(home, TinyDecoder().predictor(home),
                              {.max_cache_bytes = limit,
                               .memory = scope,
                               .max_step_tokens = 1 + stage.choose(6),
                               .max_waiting = 2,
                               .max_unread = 1 + stage.choose(3)});
    ASSERT_EQ(all_of(generator.generate(prompts[0], {.max_tokens = 6})), greedy[0]);
    stage.faults().fail_op("*", by_chance(0.004));
    stage.faults().fail_allocation("*", by_chance(0.03));
    stage.faults().delay("*", 1ms, by_chance(0.02));

    std::vector<TokenReader> readers;
    bool was_any_cancelled = false;
    while (readers.size() < 7) {
      const int which = stage.choose(4);
      const int count = 1 + stage.choose(6);
      readers.push_back({{greedy[which].begin(), greedy[which].begin() + count},
                         generator.generate(prompts[which], {.max_tokens = count})});
      for (int turn = stage.choose(6); turn > 0; --turn) {
        for (int steps = stage.choose(30); steps > 0; --steps) stage.step();
        if (stage.choose(3) == 0) stage.advance(1ms);
        TokenReader& reader = readers[stage.choose(static_cast<int>(readers.size()))];
        reader.advance(stage);
        if (const int action = stage.choose(12); action == 0) {
          was_any_cancelled = true;
          reader.stream.cancel();
        } else if (action == 1 && reader.read) {
          reader.is_read_cancelled = true;
          reader.read->cancel();
        }
      }
    }
    if (stage.choose(5) == 0) {
      was_any_cancelled = true;
      home.request_stop();
    }
    stage.run_until([&] {
      for (TokenReader& reader : readers) reader.advance(stage);
      return std::ranges::all_of(readers, &TokenReader::is_done);
    });

    for (const TokenReader& reader : readers) {
      ASSERT_LE(reader.got.size(), reader.wanted.size());
      EXPECT_TRUE(std::equal(reader.got.begin(), reader.got.end(), reader.wanted.begin()));
      if (!reader.error) {
        EXPECT_EQ(reader.got, reader.wanted);
      } else if (!is_injected(reader.error) && !is_error(reader.error, Errc::overloaded)) {
        EXPECT_TRUE(was_any_cancelled && is_error(reader.error, Errc::cancelled));
      }
    }
    generator.stop();
    stage.advance(1s);
    const GeneratorStats stats = generator.stats();
    EXPECT_EQ(stats.refused + stats.succeeded + stats.failed + stats.cancelled, 8);
    EXPECT_EQ(stats.cache_bytes + scope.live_bytes(), 0);
  };
  testkit::for_each_schedule(200, body, {.stage = {.runtime = {.threads = 2}}});
}

}  // namespace
}  // namespace troupe::test
