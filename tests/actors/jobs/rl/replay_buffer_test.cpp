#include <numeric>
#include <random>
#include <set>

#include <troupe/rl.hpp>

#include "actors/jobs/rl/row_ring.hpp"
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

TEST(RowRing, HoldsTheNewestRowsAcrossItsBlocks) {
  constexpr std::int64_t width = 100'000;  // So that a block has 4 rows.
  std::mt19937 random(1);
  for (const std::int64_t capacity : {1, 4, 11}) {
    detail::RowRing ring({{f64, {width}}, {i64, {}}}, capacity);
    for (std::int64_t added = 0; added < 50;) {
      const auto count = static_cast<std::int64_t>(random() % 14);
      const auto number = [&](std::span<std::int64_t> out) {
        std::iota(out.begin(), out.end(), added);
      };
      ring.add({Tensor::full({f64, {count, width}}, 0),
                Tensor::generate<std::int64_t>({count}, number)});
      added += count;
      ASSERT_EQ(ring.size(), std::min(added, capacity));
      std::int64_t row = 0;
      for (const Record& piece : ring.snapshot()) {
        for (const std::int64_t stored : piece[1].values<std::int64_t>()) {
          EXPECT_EQ(stored, added - ring.size() + row);
          EXPECT_EQ(ring.at<std::int64_t>(1, row++), stored);
        }
      }
      EXPECT_EQ(row, ring.size());
    }
  }
}

}  // namespace
}  // namespace troupe::test
