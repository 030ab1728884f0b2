#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct Workers : OnStage {
  Supervisor team{runtime, {.max_restarts = 0}};
};

STAGE_TEST(Workers, KnowTheirNameAndPath) {
  const Supervisor branch = team.start_supervisor({.name = "branch"});
  std::vector<std::string> seen;
  branch.start("w", [&](Worker self) -> Task<> {
    seen = {self.name(), self.path()};
    co_return;
  });
  team.join();
  EXPECT_EQ(branch.path(), "team/branch");
  EXPECT_THAT(seen, ElementsAre("w", "team/branch/w"));
}

STAGE_TEST(Workers, SeeThatAStopIsRequested) {
  std::vector<bool> seen;
  team.start("w", [&](Worker self) -> Task<> {
    seen.push_back(self.stop_requested());
    try {
      co_await self.async_sleep(1h);
    } catch (const Error&) {
      seen.push_back(self.stop_requested());
    }
  });
  stage.run_until_idle();
  team.async_stop(stage.capture()).get();
  EXPECT_THAT(seen, ElementsAre(false, true));
}

STAGE_TEST(Workers, GetTheResultOfABlockingFunction) {
  int result = 0;
  team.start("w", [&](Worker self) -> Task<> {
    const auto read = [] { return 7; };
    result = co_await self.async_run_blocking(read);
  });
  team.join();
  EXPECT_EQ(result, 7);
}

STAGE_TEST(Workers, AwaitACallbackThatIsAPlainFunction) {
  const Callback<int(int)> twice = [](int number) { return 2 * number; };
  EXPECT_TRUE(twice);
  EXPECT_FALSE(Callback<int(int)>());
  int result = 0;
  team.start("w", [&](Worker /*self*/) -> Task<> { result = co_await twice(21); });
  team.join();
  EXPECT_EQ(result, 42);
}

}  // namespace
}  // namespace troupe::test
