#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <thread>

#include "tests/support/actors.hpp"
#include "tests/support/decoders.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

TEST(GeneratorThreads, RunsOnAHostsLoopWithNoThreadOfItsOwn) {
  const std::size_t threads = live_threads().size();
  asio::io_context loop(1);
  const Runtime runtime({.executor = loop.get_executor()});
  const TinyDecoder model;
  const Generator generator(runtime, model.predictor(runtime));
  Tokens tokens;
  const auto read = [&]() -> Task<> {
    const TokenStream stream = generator.generate({7}, {.max_tokens = 20});
    while (const auto token = co_await stream.async_next()) tokens.push_back(*token);
    EXPECT_EQ(live_threads().size(), threads);
  };
  auto done = asio::co_spawn(loop, read(), asio::use_future);
  loop.run();
  done.get();
  EXPECT_EQ(tokens, model.greedy({7}, 20));
}

TEST(GeneratorThreads, ReadersOnManyThreadsJoinAndLeave) {
  const Runtime runtime({.threads = 3});
  const TinyDecoder model;
  const Generator generator(runtime, model.predictor(runtime),
                            {.max_cache_bytes = 48 * TinyDecoder::token_bytes, .max_unread = 2});
  std::vector<std::jthread> readers;
  readers.reserve(4);
  for (std::int64_t first = 0; first < 4; ++first) {
    readers.emplace_back([&, prompt = Tokens(first + 1, first)] {
      const Tokens wanted = TinyDecoder().greedy(prompt, 10);
      for (int round = 0; round < 20; ++round) {
        EXPECT_EQ(generator.generate(prompt, {.max_tokens = 10}).next(), wanted[0]);
        EXPECT_EQ(all_of(generator.generate(prompt, {.max_tokens = 10})), wanted);
      }
    });
  }
  readers.clear();
  generator.stop();
  EXPECT_EQ(generator.stats().cancelled, 80);
  EXPECT_EQ(generator.stats().cache_bytes, 0);
}

}  // namespace
}  // namespace troupe::test
