#include <set>

#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

struct RemoteQueues : OnStage {
  /// The handle that `rank` has to a queue which lives on rank 1.
  Queue queue_on(int rank, std::int64_t capacity = 99) {
    return Queue(job[rank].runtime, {.capacity = capacity, .name = "shared", .rank = 1});
  }

  StagedJob job{stage, 3};
};

STAGE_TEST(RemoteQueues, CallsWaitUntilTheQueueIsMadeAndKeepToItsCapacity) {
  const Queue far = queue_on(0);
  const auto pushes =
      several(3, [&](int i) { return far.async_push({scalar(i), scalar(0.5)}, stage.capture()); });
  stage.advance(100us);
  EXPECT_FALSE(pushes[0].is_done());
  const Queue home = queue_on(1, 2);
  pushes[1].get();
  stage.advance(1ms);
  EXPECT_FALSE(pushes[2].is_done());
  EXPECT_THAT(job[0].runtime.snapshot().find("shared")->waiting_for,
              testing::ElementsAre("rank 1"));
  EXPECT_FAILS(Errc::invalid_argument, "3", far.pop_many(3));

  EXPECT_EQ(home.pop()[0].item<int>(), 0);
  const std::vector<Record> rest = queue_on(2).pop_many(2);
  EXPECT_EQ(rest.at(0).at(0).item<int>(), 1);
  EXPECT_EQ(rest.at(1).at(1).item<double>(), 0.5);
  EXPECT_FALSE(error_of(pushes[2]));
}

STAGE_TEST(RemoteQueues, AQueueIsClosedForAllAndCanBeDrained) {
  const auto queues = several(3, [&](int rank) { return queue_on(rank); });
  queues[0].push_many({{scalar(1)}, {scalar(2)}});
  const bool has_failed = stage.choose(2) == 1;
  queues[0].close(has_failed ? std::make_exception_ptr(Error(Errc::io, "no rows")) : nullptr);
  EXPECT_EQ(queues[2].pop_up_to(5).size(), 2);
  for (const Queue& queue : queues) {
    const Errc code = has_failed ? Errc::io : Errc::closed;
    EXPECT_FAILS(code, has_failed ? "rank 0: no rows" : "closed", queue.pop());
    EXPECT_FAILS(Errc::closed, "", queue.push({scalar(3)}));
  }
}

STAGE_TEST(RemoteQueues, NoRecordIsLostOrDoubledByACancellationOrADeadline) {
  const Queue home = queue_on(1, 2);
  const Queue producer = queue_on(0);
  const Queue consumer = queue_on(2);
  std::vector<Outcome<>> pushes;
  std::vector<Outcome<Record>> pops;
  for (int i = 0; i < 12; ++i) {
    pushes.push_back(
        producer.within(stage.choose(4) * 9us).async_push({scalar(i)}, stage.capture()));
    if (stage.choose(2) == 0)
      pops.push_back(consumer.within(stage.choose(4) * 9us).async_pop(stage.capture()));
    stage.advance(stage.choose(3) * 3us);
    if (stage.choose(4) == 0) pushes.back().cancel();
    if (stage.choose(4) == 0 && !pops.empty()) pops.back().cancel();
  }
  const auto has_succeeded = [](const auto& call) {
    if (!error_of(call)) return true;
    EXPECT_THAT(call.error_code(), testing::AnyOf(Errc::cancelled, Errc::deadline_exceeded));
    return false;
  };
  std::multiset<int> accepted;
  std::multiset<int> delivered;
  for (int i = 0; i < 12; ++i) {
    if (has_succeeded(pushes[i])) accepted.insert(i);
  }
  for (const auto& pop : pops) {
    if (has_succeeded(pop)) delivered.insert(pop.get()[0].item<int>());
  }
  home.close();
  while (delivered.size() < accepted.size()) delivered.insert(consumer.pop()[0].item<int>());
  EXPECT_EQ(delivered, accepted);
  EXPECT_FAILS(Errc::closed, "", consumer.pop());
}

STAGE_TEST(RemoteQueues, AQueueStopsWithItsRankAndNamesAreChecked) {
  const Queue home = queue_on(1);
  EXPECT_FAILS(Errc::already_exists, "queue \"shared\"", queue_on(1));
  EXPECT_FAILS(Errc::invalid_argument, "rank 3 of 3", Queue(job[0].runtime, {.rank = 3}));
  EXPECT_FAILS(Errc::invalid_argument, "rank 1 of 1", Queue(runtime, {.rank = 1}));
  const Queue misspelt(job[2].runtime, {.name = "sharde", .rank = 1});
  EXPECT_FAILS(Errc::deadline_exceeded, "\"sharde\" on rank 1", misspelt.within(1ms).pop());
  const Outcome waiting = queue_on(0).async_pop(stage.capture());
  job.end(1);
  EXPECT_TRUE(is_error(error_of(waiting), Errc::cancelled));
  EXPECT_FAILS(Errc::cancelled, "has no queue \"sharde\"", misspelt.pop());
}

STAGE_TEST(RemoteQueues, AQueueThatHasGoneCancelsLateCallsUntilItsNameIsUsedAgain) {
  const auto queue_at = [&](int rank, int number) {
    return Queue(job[rank].runtime, {.name = "q" + std::to_string(number), .rank = 1});
  };
  const Queue waiting = queue_at(0, 99);
  const Outcome early = waiting.async_pop(stage.capture());
  for (int number = 0; number < 9; ++number) queue_at(1, number);
  for (const int number : {0, 8}) EXPECT_FAILS(Errc::cancelled, "", queue_at(0, number).pop());
  const Queue again = queue_at(1, 0);
  again.push({scalar(5)});
  EXPECT_EQ(queue_at(0, 0).pop()[0].item<int>(), 5);
  const Queue late = queue_at(1, 99);
  late.push({scalar(6)});
  EXPECT_EQ(early.get()[0].item<int>(), 6);
}

}  // namespace
}  // namespace troupe::test
