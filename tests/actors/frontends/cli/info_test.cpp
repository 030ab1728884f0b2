#include <troupe/runtime.hpp>

#include "tests/actors/frontends/cli/program.hpp"

namespace troupe::test {
namespace {

TEST(Info, GivesTheBudgetItsSourceAndTheKernels) {
  const ScopedEnvironment threads("TROUPE_THREADS", "3");
  const ScopedEnvironment isa("TROUPE_ISA", "baseline");
  const nlohmann::json info = troupe_json({"info"});
  EXPECT_THAT(info["version"].get<std::string>(),
              testing::MatchesRegex(R"([0-9]+\.[0-9]+\.[0-9]+)"));
  EXPECT_EQ(info["threads"], 3);
  EXPECT_EQ(info["threads_source"], "TROUPE_THREADS");
  EXPECT_EQ(info["isa"], "baseline");
  EXPECT_EQ(info["devices"][0], "cpu");
  EXPECT_EQ(info["devices"].size(), 1 + Runtime({.threads = 1}).gpus().size());
  EXPECT_THAT(run_troupe({"info", "--threads", "5"}).out, testing::HasSubstr("5 (from option)"));
  EXPECT_THAT(
      run_troupe({"info"}).out,
      testing::HasSubstr(info["devices"].size() > 1 ? "cuda:0: " : "cuda:0 cannot be used: "));
}

TEST(Usage, MistakesAreNamed) {
  expect_refusal({}, "train");
  expect_refusal({"trian"}, "trian");
  expect_refusal({"train", "--epoks", "1"}, "--epoks");
  expect_refusal({"train", "--model", "rnn"}, "rnn");
  for (const char* device : {"gpu", "cuda:", "cuda:-1", "cuda:1x"})
    expect_refusal({"train", "--device", device}, "is not cpu, cuda or cuda:N");
  expect_refusal({"train", "--device", "cuda:99"}, "cuda:99 cannot be used: ");
  for (const char* count : {"0", "-1", "1.5", "two", "99999999999999999999"}) {
    expect_refusal({"train", "--workers", count}, "--workers");
  }
  const ScopedEnvironment threads("TROUPE_THREADS", "many");
  expect_refusal({"info"}, "TROUPE_THREADS");
}

}  // namespace
}  // namespace troupe::test
