#include <set>

#include <troupe/rl.hpp>

#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

struct RemoteHandles : OnStage {
  /// It is on rank 1.
  Queue queue_on(int rank, std::int64_t capacity = 99) {
    return Queue(job[rank].runtime, {.capacity = capacity, .name = "shared", .rank = 1});
  }

  Scratch scratch;
  StagedJob job{stage, 3};
};

STAGE_TEST(RemoteHandles, AQueueHasItsHoldersBoundsAndWaitsToBeMade) {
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

STAGE_TEST(RemoteHandles, AQueueIsClosedForAllAndCanBeDrained) {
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

STAGE_TEST(RemoteHandles, NoRecordIsLostOrDoubledByACancellationOrADeadline) {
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

STAGE_TEST(RemoteHandles, AQueueStopsWithItsHolderAndNamesAreChecked) {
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

STAGE_TEST(RemoteHandles, AQueueThatHasGoneCancelsLateCallsUntilItsNameIsUsedAgain) {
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

STAGE_TEST(RemoteHandles, ARunOfAWriterThatHasEndedIsLetGo) {
  for (const int step : {1, 2}) {
    SummaryWriter(job[2].runtime, scratch.path()).scalar("n", step, step);
    stage.advance(1s);
  }
  EXPECT_THAT(names_in(scratch / "rank-2"), testing::SizeIs(2));
  EXPECT_EQ(read_series(scratch / "rank-2", "n"), (Series{{1, 1}, {2, 2}}));
}

STAGE_TEST(RemoteHandles, EachVersionOfTheWeightsTravelsOnceToARank) {
  const auto publishers =
      job.on_each([](Rank& rank) { return rl::WeightPublisher(rank.runtime, {.rank = 0}); });
  for (int version = 1; version <= 2; ++version) {
    const std::size_t before = job.network.bytes_moved();
    const auto readers =
        several(4, [&](int) { return publishers[2].async_latest(version - 1, stage.capture()); });
    stage.yield();
    const Tensor weights = Tensor::full({u8, {10'000}}, version);
    publishers[0].publish({version, {{"w", weights}}});
    for (const auto& reader : readers) EXPECT_TRUE(is_same(reader.get().tensors.at("w"), weights));
    EXPECT_EQ(publishers[2].latest().version, version);
    EXPECT_NEAR(job.network.bytes_moved() - before, 10'000, 3'000);
  }
  publishers[1].publish({1, {{"w", scalar(5)}}});
  EXPECT_EQ(publishers[2].latest().tensors.at("w").item<int>(), 5);
}

STAGE_TEST(RemoteHandles, WritersThatNameARankShareItsRuns) {
  const int holder = stage.choose(3);
  const auto writers = job.on_each([&](Rank& rank) {
    SummaryWriter logs(rank.runtime, scratch.path(), {.rank = holder});
    logs.run("all").scalar("rank", rank.cluster.rank(), rank.cluster.rank());
    return logs;
  });
  for (const SummaryWriter& logs : writers) logs.sync();
  EXPECT_THAT(names_in(scratch / "all"), testing::SizeIs(1));
  EXPECT_THAT(read_series(scratch / "all", "rank"),
              testing::UnorderedElementsAreArray(Series{{0, 0}, {1, 1}, {2, 2}}));
}

STAGE_TEST(RemoteHandles, AWriterHearsOfItsHoldersDisk) {
  const SummaryWriter logs(job[2].runtime, scratch.write("file", "") / "logs");
  logs.scalar("loss", 1, 1);
  EXPECT_FAILS(Errc::io, "file/logs", logs.flush());
}

STAGE_TEST(RemoteHandles, CheckpointsAreThoseOfTheFirstRank) {
  const auto directories =
      job.on_each([&](Rank& rank) { return CheckpointDirectory(rank.runtime, scratch.path()); });
  EXPECT_FALSE(directories[2].load_latest().checkpoint);
  directories[1].save({3, {{"w", scalar(1)}}});
  directories[0].save({3, {{"w", scalar(3)}}, {{"note", "kept"}}});
  for (const std::int64_t step : {3, 9}) directories[1].save({step, {{"w", scalar(9)}}});
  scratch.write("step-4.safetensors", "damaged");
  const LatestCheckpoint latest = directories[2].load_latest();
  EXPECT_THAT(latest.skipped, testing::SizeIs(1));
  EXPECT_EQ(latest.checkpoint.value().step, 3);
  EXPECT_EQ(latest.checkpoint.value().metadata.at("note"), "kept");
  EXPECT_TRUE(is_same(latest.checkpoint.value().tensors, {{"w", scalar(3)}}));
}

STAGE_TEST(RemoteHandles, ARankKeepsStateOfItsOwnUnderAPathOfItsOwn) {
  int made = 0;
  const auto directories = job.on_each([&](Rank& rank) {
    return CheckpointDirectory(rank.runtime, scratch / std::to_string(made++), {.keep = 1});
  });
  for (const std::int64_t step : {1, 2}) {
    for (int rank = 0; rank < made; ++rank)
      directories[rank].save({step, {{"w", scalar(rank)}}, {{"note", "kept"}}});
  }
  for (int rank = 0; rank < made; ++rank) {
    const Checkpoint own = directories[rank].load_latest().checkpoint.value();
    EXPECT_TRUE(is_same(own.tensors, {{"w", scalar(rank)}}));
    EXPECT_EQ(own.metadata, (Metadata{{"note", "kept"}}));
    EXPECT_THAT(names_in(scratch / std::to_string(rank)),
                testing::ElementsAre("step-2.safetensors"));
  }
}

}  // namespace
}  // namespace troupe::test
