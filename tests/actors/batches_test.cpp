#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using Rows = std::vector<double>;
using testing::ElementsAre;
using testing::SizeIs;

class Batches : public InVirtualTime {
 protected:
  /// The numbers of the rows in each batch.
  std::vector<Rows> read_all(const BatchOptions& options) {
    const Supervisor team(runtime);
    const Queue queue = start_batches(runtime, team, {numbers, pairs}, options);
    std::vector<Rows> batches;
    const auto read = [&] {
      while (true) {
        const Record batch = queue.pop();
        const Rows& rows = batches.emplace_back(as_doubles(batch[0]));
        for (std::size_t i = 0; i < rows.size(); ++i)
          EXPECT_EQ(batch[1].values<float>()[(2 * i) + 1], -rows[i]);
      }
    };
    EXPECT_FAILS(Errc::closed, "", read());
    team.join();
    return batches;
  }

  Tensor numbers = tensor({0, 1, 2, 3, 4, 5, 6});
  Tensor pairs = tensor<float>({0, 0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6}, {7, 2});
};

TEST_F(Batches, EachEpochHasEveryRowOnceInANewOrder) {
  const std::vector<Rows> epochs = read_all({.batch_size = 7, .epochs = 2});
  ASSERT_THAT(epochs, SizeIs(2));
  EXPECT_THAT(epochs, testing::Each(testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6)));
  EXPECT_NE(epochs[0], epochs[1]);
  EXPECT_NE(epochs[0], read_all({.batch_size = 7, .seed = 1})[0]);
}

TEST_F(Batches, AShortLastBatchIsKeptOrDropped) {
  EXPECT_THAT(read_all({.batch_size = 3}), ElementsAre(SizeIs(3), SizeIs(3), SizeIs(1)));
  EXPECT_THAT(read_all({.batch_size = 3, .drop_remainder = true}),
              ElementsAre(SizeIs(3), SizeIs(3)));
}

TEST_F(Batches, GoOnFromAPosition) {
  const std::vector<Rows> all = read_all({.batch_size = 3, .epochs = 3});
  EXPECT_EQ(read_all({.batch_size = 3, .epochs = 3, .start = {1, 3}}),
            std::vector(all.begin() + 4, all.end()));
}

TEST_F(Batches, ClosingTheQueueEndsTheWorkers) {
  const Supervisor team(runtime);
  start_batches(runtime, team, {numbers}, {.batch_size = 1, .epochs = 1'000'000}).close();
  EXPECT_NO_THROW(team.join());
}

TEST_F(Batches, BadSettingsAreRefusedAtTheCall) {
  EXPECT_FAILS(Errc::invalid_argument, "no batch of 8",
               read_all({.batch_size = 8, .drop_remainder = true}));
  EXPECT_FAILS(Errc::invalid_argument, "no row 8", read_all({.start = {0, 8}}));
  pairs = pairs.rows(0, 6);
  EXPECT_FAILS(Errc::shape_mismatch, "differ in rows", read_all({}));
}

}  // namespace
}  // namespace troupe::test
