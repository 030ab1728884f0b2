#include <set>

#include <troupe/rl.hpp>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

using ReplayBuffers = OnStage;

STAGE_TEST(ReplayBuffers, KeepTheNewestRowsTogetherAndWaitForEnough) {
  const rl::ReplayBuffer buffer(runtime, {.capacity = 4, .min_rows = 3});
  const Outcome early = buffer.async_sample(100, stage.capture());
  buffer.add({tensor({1, 2}), tensor({-1.F, -2.F}, {2, 1})});
  stage.run_until_idle();
  EXPECT_FALSE(early.is_done());
  buffer.async_add({tensor({3}), tensor({-3.F}, {1, 1})}, stage.capture()).get();
  const auto drawn = [](const Record& rows) {
    const std::vector<double> numbers = as_doubles(rows.at(0));
    for (std::size_t i = 0; i < numbers.size(); ++i)
      EXPECT_EQ(rows.at(1).values<float>()[i], -numbers[i]);
    return std::set(numbers.begin(), numbers.end());
  };
  EXPECT_THAT(drawn(early.get()), ElementsAre(1, 2, 3));

  buffer.add({tensor({4, 5, 6, 7, 8, 9}), tensor({-4.F, -5.F, -6.F, -7.F, -8.F, -9.F}, {6, 1})});
  EXPECT_FAILS(Errc::shape_mismatch, "cannot take f32[1]",
               buffer.add({tensor({1}), tensor({1.F})}));
  EXPECT_FAILS(Errc::shape_mismatch, "2 columns, not 1", buffer.add({tensor({1})}));
  EXPECT_FAILS(Errc::invalid_argument, "at least 1 row", buffer.sample(0));
  EXPECT_THAT(drawn(buffer.sample(100)), ElementsAre(6, 7, 8, 9));
  EXPECT_THAT(drawn(early.get()), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace troupe::test
