#include <cmath>

#include <atomic>

#include <thread>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct Queues : OnStage {
  int pop() const { return queue.pop().at(0).item<int>(); }

  Queue queue{runtime, {.capacity = 2}};
};

STAGE_TEST(Queues, NegativeCountsAreRefused) {
  EXPECT_FAILS(Errc::invalid_argument, "capacity", Queue(runtime, {.capacity = -1}));
  EXPECT_FAILS(Errc::invalid_argument, "negative", Queue(runtime, {.min_after_pop = -1}));
  EXPECT_FAILS(Errc::invalid_argument, "at least one", queue.pop_many(-1));
  EXPECT_FAILS(Errc::invalid_argument, "at least one", queue.pop_up_to(-1));
}

STAGE_TEST(Queues, AFullQueueMakesAProducerWaitItsTurn) {
  const auto pushes =
      several(4, [&](int i) { return queue.async_push({scalar(i)}, stage.capture()); });
  stage.run_until_idle();
  EXPECT_TRUE(pushes[1].succeeded());
  EXPECT_FALSE(pushes[2].is_done());
  EXPECT_EQ(pop(), 0);
  stage.run_until_idle();
  EXPECT_TRUE(pushes[2].succeeded());
  EXPECT_FALSE(pushes[3].is_done());
  for (int i = 1; i < 4; ++i) EXPECT_EQ(pop(), i);
}

STAGE_TEST(Queues, AClosedQueueDrainsAndThenEnds) {
  queue.push({scalar(1)});
  queue.close();
  EXPECT_FAILS(Errc::closed, "", queue.push({scalar(2)}));
  EXPECT_EQ(pop(), 1);
  EXPECT_FAILS(Errc::closed, "", pop());
}

STAGE_TEST(Queues, ClosingWithAnErrorGivesItToAWaitingConsumer) {
  const Outcome waiting = queue.async_pop(stage.capture());
  queue.close(std::make_exception_ptr(Error(Errc::not_found, "rows.idx")));
  queue.close();
  stage.run_until_idle();
  EXPECT_TRUE(is_error(waiting.error(), Errc::not_found, "rows.idx"));
}

STAGE_TEST(Queues, ACancelledCallMovesNothing) {
  const Outcome taking = queue.async_pop(stage.capture());
  taking.cancel();
  queue.push({scalar(1)});
  queue.push({scalar(2)});
  const Outcome giving = queue.async_push({scalar(3)}, stage.capture());
  giving.cancel();
  EXPECT_EQ(pop(), 1);
  queue.push({scalar(4)});
  EXPECT_EQ(pop(), 2);
  EXPECT_EQ(pop(), 4);
  stage.run_until_idle();
  EXPECT_TRUE(is_error(taking.error(), Errc::cancelled));
  EXPECT_TRUE(is_error(giving.error(), Errc::cancelled));
}

LONG_STAGE_TEST(Queues, ACallerThatNeverWaitsIsRefusedInTheEnd) {
  for (int i = 0; i < detail::Endpoint::max_unanswered; ++i) queue.async_pop([](auto&&...) {});
  const Outcome one_more = queue.async_pop(stage.capture());
  stage.run_until_idle();
  EXPECT_TRUE(is_error(one_more.error(), Errc::overloaded));

  const Supervisor team(runtime, {.max_restarts = 0});
  const Record record{scalar(1)};
  team.start("patient", [&](Worker) -> Task<> { co_await queue.async_push(record); });
  team.join();
}

std::vector<Record> records_of(const std::vector<int>& numbers) {
  std::vector<Record> records;
  records.reserve(numbers.size());
  for (const int number : numbers) records.push_back({scalar(number)});
  return records;
}

std::vector<double> numbers_in(const std::vector<Record>& records) {
  return as_doubles(stack_records(records).back());
}

STAGE_TEST(Queues, ABatchThatTimesOutConsumesNothing) {
  const Queue wide(runtime);
  wide.push_many(records_of({1, 2, 3}));
  EXPECT_FAILS(Errc::deadline_exceeded, "held 3", wide.within(10ms).pop_many(5));
  EXPECT_EQ(stage.elapsed(), 10ms);
  wide.push_many(records_of({4, 5}));
  EXPECT_THAT(numbers_in(wide.within(0s).pop_many(5)), ElementsAre(1, 2, 3, 4, 5));
}

STAGE_TEST(Queues, APushThatTimesOutAddsNothing) {
  queue.push({scalar(1)});
  EXPECT_FAILS(Errc::deadline_exceeded, "", queue.within(1s).push_many(records_of({2, 3})));
  queue.close();
  EXPECT_THAT(numbers_in(queue.pop_up_to(2)), ElementsAre(1));
}

STAGE_TEST(Queues, AfterACloseFullBatchesComeAndThenTheRest) {
  const Queue wide(runtime);
  wide.push_many(records_of({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  wide.close();
  EXPECT_THAT(numbers_in(wide.pop_many(4)), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(numbers_in(wide.pop_many(4)), ElementsAre(4, 5, 6, 7));
  EXPECT_FAILS(Errc::closed, "", wide.pop_many(4));
  EXPECT_THAT(numbers_in(wide.pop_up_to(4)), ElementsAre(8, 9));
  EXPECT_FAILS(Errc::closed, "", wide.pop_up_to(4));
}

STAGE_TEST(Queues, AsynchronousBatchesDrainItBeforeTheErrorThatClosedIt) {
  const Queue wide(runtime);
  wide.async_push_many(records_of({1, 2, 3}), stage.capture()).get();
  wide.close(std::make_exception_ptr(Error(Errc::io, "no disk")));
  EXPECT_THAT(numbers_in(wide.async_pop_many(2, stage.capture()).get()), ElementsAre(1, 2));
  EXPECT_THAT(numbers_in(wide.async_pop_up_to(2, stage.capture()).get()), ElementsAre(3));
  EXPECT_FAILS(Errc::io, "no disk", wide.async_pop_up_to(2, stage.capture()).get());
}

STAGE_TEST(Queues, AProducersFailureReachesTheConsumerWithItsActorAndFile) {
  const Scratch scratch;
  const Supervisor team(runtime);
  const auto produce = [&](Worker self) -> Task<> {
    if (self.restarts() == 0) co_await queue.async_push(Record(1, scalar(1)));
    const auto read = [&] { return read_idx(scratch / "missing.idx"); };
    co_await self.async_run_blocking(read);
  };
  team.start("reader", produce, {.outputs = {queue}});
  EXPECT_EQ(pop(), 1);
  EXPECT_FAILS(Errc::not_found, "worker \"team/reader\": cannot open", pop());
  EXPECT_FAILS(Errc::not_found, "missing.idx", pop());
  EXPECT_EQ(team.restarts(), 3);
}

STAGE_TEST(Queues, BatchesThatEachFitNeverWaitForEachOther) {
  const Queue four(runtime, {.capacity = 4});
  four.push_many(records_of({1, 2}));
  const Outcome push = four.async_push_many(records_of({3, 4, 5}), stage.capture());
  EXPECT_THAT(numbers_in(four.pop_many(3)), ElementsAre(1, 2, 3));
  stage.run_until_idle();
  EXPECT_TRUE(push.succeeded());
  EXPECT_FAILS(Errc::invalid_argument, "at most 4 records at once, not 5", four.pop_many(5));
  EXPECT_FAILS(Errc::invalid_argument, "not 5", four.push_many(std::vector<Record>(5)));
}

STAGE_TEST(Queues, APriorityQueueGivesTheLowestAndThenTheOldest) {
  const Queue urgent(runtime, {.order = QueueOrder::priority});
  int arrival = 0;
  for (const double priority : {2.0, -1.5, 2.0, 0.0, 2.0})
    urgent.push({scalar(priority), scalar(arrival++)});
  EXPECT_FAILS(Errc::invalid_argument, "NaN", urgent.push({scalar(std::nan(""))}));
  EXPECT_FAILS(Errc::invalid_argument, "one number", urgent.push({tensor({1, 2})}));
  EXPECT_THAT(numbers_in(urgent.pop_many(5)), ElementsAre(1, 3, 0, 2, 4));
}

STAGE_TEST(Queues, AShufflingQueueKeepsAReserveUntilItIsClosed) {
  const auto order = [&](std::uint64_t seed) {
    const Queue mixed(runtime, {.order = QueueOrder::shuffle, .min_after_pop = 5, .seed = seed});
    mixed.push_many(records_of({0, 1, 2, 3, 4, 5, 6, 7}));
    EXPECT_FAILS(Errc::deadline_exceeded, "", mixed.within(1s).pop_many(4));
    mixed.close();
    return numbers_in(mixed.pop_many(8));
  };
  EXPECT_THAT(order(1), testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
}

TEST(Stack, NamesRecordsThatDiffer) {
  const std::vector<Record> records{{tensor({1, 2})}, {tensor({1, 2, 3})}};
  EXPECT_FAILS(Errc::shape_mismatch, "i32[2] in one record and i32[3]", stack_records(records));
}

TEST(QueuesUnderLoad, DeliverEveryRecordOnce) {
  constexpr int each = 2000;
  Runtime runtime({.threads = 3});
  const Queue queue(runtime, {.capacity = 4});
  std::vector<std::atomic<int>> seen(3 * std::size_t{each});
  const Supervisor team(runtime, {.max_restarts = 0});
  for (int worker = 0; worker < 3; ++worker) {
    team.start("producer" + std::to_string(worker), [&, worker](Worker /*self*/) -> Task<> {
      for (int i = 0; i < each; ++i)
        co_await queue.async_push(Record(1, scalar((worker * each) + i)));
    });
    team.start("consumer" + std::to_string(worker), [&](Worker /*self*/) -> Task<> {
      for (int i = 0; i < each; ++i) {
        const Record record = co_await queue.async_pop();
        ++seen[record[0].item<int>()];
      }
    });
  }
  team.join();
  EXPECT_EQ(std::count(seen.begin(), seen.end(), 1), seen.size());
}

// A stage takes every message as a step of its own, so only real threads take the fast path.
TEST(QueuesUnderLoad, KeepEachProducersOrderAmongWorkersAndPlainThreads) {
  constexpr std::int64_t producers = 4;
  constexpr std::int64_t each = 1500;
  const Runtime runtime({.threads = 3});
  const Queue queue(runtime, {.capacity = 8});
  const auto item = [](std::int64_t producer, std::int64_t i) {
    return Record{tensor({producer, i})};
  };
  std::atomic<std::int64_t> total = 0;
  const auto take = [&](std::array<std::int64_t, producers>& next, const Record& record) {
    const std::span numbers = record[0].values<std::int64_t>();
    EXPECT_LE(std::exchange(next.at(numbers[0]), numbers[1] + 1), numbers[1]);
    total += numbers[1] + 1;
  };
  const Supervisor team(runtime);
  std::vector<std::jthread> threads;
  for (std::int64_t side = 0; side < producers; side += 2) {
    team.start("producer" + std::to_string(side), [&, side](Worker /*self*/) -> Task<> {
      for (std::int64_t i = 0; i < each; ++i) co_await queue.async_push(item(side, i));
    });
    team.start("consumer" + std::to_string(side), [&](Worker /*self*/) -> Task<> {
      std::array<std::int64_t, producers> next{};
      for (std::int64_t i = 0; i < each; ++i) take(next, co_await queue.async_pop());
    });
    threads.emplace_back([&, side] {
      for (std::int64_t i = 0; i < each; ++i) queue.push(item(side + 1, i));
    });
    threads.emplace_back([&] {
      std::array<std::int64_t, producers> next{};
      for (std::int64_t i = 0; i < each; ++i) take(next, queue.pop_many(1)[0]);
    });
  }
  threads.clear();
  team.join();
  EXPECT_EQ(total, producers * each * (each + 1) / 2);
}

}  // namespace
}  // namespace troupe::test
