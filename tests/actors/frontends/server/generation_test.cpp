#include <csignal>

#include "actors/frontends/server/prompt_queue.hpp"
#include "tests/actors/frontends/server/served_folder.hpp"

namespace troupe::test {
namespace {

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
