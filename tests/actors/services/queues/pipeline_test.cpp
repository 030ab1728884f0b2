#include <fmt/core.h>

#include <numeric>
#include <thread>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using Rows = std::vector<double>;
using Batches = std::vector<Rows>;
using testing::ElementsAre;
using testing::SizeIs;

/// The numbers from 0 to below `count`, as records of a number and its negative.
Pipeline numbers(int count, bool as_rows) {
  if (as_rows) {
    Rows values(count);
    std::iota(values.begin(), values.end(), 0);
    const Tensor positive = from_doubles(values, {i32, {count}});
    for (double& value : values) value = -value;
    return Pipeline::rows({positive, from_doubles(values, {f32, {count}})});
  }
  return Pipeline::source([count](Worker /*self*/, Queue out, std::int64_t /*pass*/) -> Task<> {
    for (int i = 0; i < count; ++i) {
      const Record record{scalar(i), scalar(static_cast<float>(-i))};
      co_await out.async_push(record);
    }
  });
}

/// The first tensor of each record, to the end or to `most`.
Batches drain(const InputStage& input, std::size_t most = 1000) {
  Batches batches;
  const std::exception_ptr end = thrown_by([&] {
    while (batches.size() < most) {
      const Record record = input.pop();
      const Rows& rows = batches.emplace_back(as_doubles(record[0]));
      for (std::size_t i = 0; i < rows.size(); ++i)
        EXPECT_EQ(record[1].values<float>()[i], -rows[i]);
    }
  });
  EXPECT_TRUE(batches.size() == most || is_error(end, Errc::closed));
  return batches;
}

/// Steps after `Pipeline::rows` move row numbers, so each is tested on both kinds of source.
using Pipelines = testing::TestWithParam<bool>;

struct WithSource : OnStage {
  Batches batches_of(const Pipeline& pipeline, std::int64_t pass = 0, std::size_t most = 1000) {
    const InputStage input(runtime, "stage", pipeline);
    input.start(pass);
    return drain(input, most);
  }

  bool as_rows;
  Pipeline seven = numbers(7, as_rows);
};

STAGE_TEST_P(Pipelines, WithSource, AShortLastBatchIsKeptOrDropped) {
  EXPECT_EQ(batches_of(seven.batch(3)), (Batches{{0, 1, 2}, {3, 4, 5}, {6}}));
  EXPECT_EQ(batches_of(seven.batch(3, {.drop_remainder = true})), (Batches{{0, 1, 2}, {3, 4, 5}}));
}

STAGE_TEST_P(Pipelines, WithSource, EachPassHasEveryRecordOnceInANewOrder) {
  const Batches passes = batches_of(seven.shuffle(7).batch(7).repeat(2));
  ASSERT_THAT(passes, SizeIs(2));
  EXPECT_THAT(passes, testing::Each(testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6)));
  EXPECT_NE(passes[0], passes[1]);
  EXPECT_NE(passes[0], batches_of(seven.shuffle(7, 1).batch(7))[0]);
  EXPECT_EQ(passes[1], batches_of(seven.shuffle(7).batch(7), 1)[0]);
  EXPECT_EQ(batches_of(seven.shuffle(7).batch(7).repeat(2), 1)[0],
            batches_of(seven.shuffle(7).batch(7), 2)[0]);
}

STAGE_TEST_P(Pipelines, WithSource, AShuffleLooksNoFurtherThanItsBuffer) {
  const Rows order = batches_of(numbers(200, as_rows).shuffle(5).batch(200)).at(0);
  EXPECT_FALSE(std::ranges::is_sorted(order));
  for (int i = 0; i < 200; ++i) EXPECT_LT(order.at(i), i + 5);
  EXPECT_EQ(order, batches_of(numbers(200, !as_rows).shuffle(5).batch(200)).at(0));
}

STAGE_TEST_P(Pipelines, WithSource, TheOrderOfRepeatAndBatchMatters) {
  EXPECT_EQ(batches_of(seven.repeat(2).batch(5)),
            (Batches{{0, 1, 2, 3, 4}, {5, 6, 0, 1, 2}, {3, 4, 5, 6}}));
  EXPECT_THAT(batches_of(seven.batch(5).repeat(2)),
              ElementsAre(SizeIs(5), SizeIs(2), SizeIs(5), SizeIs(2)));
  EXPECT_THAT(batches_of(seven.repeat(2).batch(100).repeat(3)),
              ElementsAre(SizeIs(14), SizeIs(14), SizeIs(14)));
  EXPECT_THAT(batches_of(seven.repeat(), 0, 100), SizeIs(100));
}

STAGE_TEST_P(Pipelines, WithSource, RepeatingNothingForEverEnds) {
  EXPECT_THAT(batches_of(numbers(0, as_rows).repeat()), SizeIs(0));
  EXPECT_THAT(batches_of(seven.batch(8, {.drop_remainder = true}).repeat().repeat()), SizeIs(0));
}

STAGE_TEST_P(Pipelines, WithSource, ShardsShareOutEachPass) {
  EXPECT_EQ(batches_of(seven.shard(3, 0).batch(9).repeat(2)), (Batches{{0, 3, 6}, {0, 3, 6}}));
  EXPECT_EQ(batches_of(seven.shard(3, 2).batch(9)), (Batches{{2, 5}}));
}

STAGE_TEST_P(Pipelines, WithSource, AMapCanAwait) {
  const Value x = Graph().input("x", i32, {});
  const std::vector<Value> doubled{x * 2, cast(x * -2, f32)};
  const Session session(runtime, x.graph());
  const Pipeline mapped = seven.shard(3, 1).map(
      [&](Record record) { return session.async_run({{x, record[0]}}, doubled); });
  EXPECT_EQ(batches_of(mapped), (Batches{{2}, {8}}));
}

STAGE_TEST_P(Pipelines, WithSource, PrefetchSaysHowFarAStepRunsAhead) {
  int made = 0;
  const auto count = [&](Record record) {
    ++made;
    return record;
  };
  const InputStage input(runtime, "stage", seven.repeat().map(count).prefetch(10));
  input.start();
  stage.run_until_idle();
  EXPECT_EQ(made, 11);  // One is waiting for room.
}

STAGE_TEST_P(Pipelines, WithSource, AFailureArrivesAfterTheRecordsBeforeItWithItsStepsPath) {
  for (const Errc code : {Errc::not_found, Errc::closed, Errc::cancelled}) {
    const auto fail_at_two = [code](Record record) {
      if (record[0].item<int>() == 2) throw Error(code, "rows.idx");
      return record;
    };
    const InputStage input(runtime, "train", seven.map(fail_at_two).batch(1).repeat());
    input.start();
    EXPECT_EQ(drain(input, 2), (Batches{{0}, {1}}));
    EXPECT_FAILS(code, "worker \"train/map\": rows.idx", input.pop());
  }
}

INSTANTIATE_TEST_SUITE_P(Sources, Pipelines, testing::Bool(),
                         [](const auto& test) { return test.param ? "rows" : "source"; });

TEST(Pipeline, BadSettingsAreRefusedAtTheCall) {
  const Pipeline seven = numbers(7, true);
  EXPECT_FAILS(Errc::shape_mismatch, "differ in rows",
               Pipeline::rows({tensor({1}), tensor({1, 2})}));
  EXPECT_FAILS(Errc::invalid_argument, "column", Pipeline::rows(Record()));
  EXPECT_FAILS(Errc::invalid_argument, "batch", seven.batch(0));
  EXPECT_FAILS(Errc::invalid_argument, "shuffle", seven.shuffle(0));
  EXPECT_FAILS(Errc::invalid_argument, "shard", seven.shard(2, 2));
  EXPECT_FAILS(Errc::invalid_argument, "repeat", seven.repeat(0));
  EXPECT_FAILS(Errc::invalid_argument, "prefetch", seven.prefetch(0));
  const auto lengthen_for_ever = [&] {
    for (Pipeline longer = seven;;) longer = longer.shard(1, 0);
  };
  EXPECT_FAILS(Errc::invalid_argument, "256 steps", lengthen_for_ever());
}

struct InputStages : OnStage {
  InputStage train{runtime, "train", numbers(100, true).batch(1)};
  InputStage validate{runtime, "validate", numbers(2, false)};
};

STAGE_TEST(InputStages, StartPauseStopAndStartAgainIndependently) {
  EXPECT_FAILS(Errc::cancelled, "\"train\" is not started", train.pop());
  train.start();
  EXPECT_EQ(drain(train, 2), (Batches{{0}, {1}}));
  train.pause();
  const Outcome waiting = train.async_pop(stage.capture());

  for (int round = 0; round < 2; ++round) {
    validate.start();
    EXPECT_EQ(drain(validate), (Batches{{0}, {1}}));
  }
  validate.stop();
  EXPECT_FALSE(waiting.is_done());
  train.start();
  EXPECT_EQ(drain(train, 1), (Batches{{3}}));
  EXPECT_EQ(waiting.get().at(0).item<int>(), 2);

  train.async_stop(stage.capture()).get();
  EXPECT_FAILS(Errc::cancelled, "", train.pop());
  train.start();
  EXPECT_EQ(drain(train, 1), (Batches{{0}}));
}

STAGE_TEST(InputStages, StoppingCancelsAWaitingPopAndLeavesNothing) {
  train.start();
  train.pause();
  const Outcome waiting = train.async_pop(stage.capture());
  stage.run_until_idle();
  EXPECT_THAT(runtime.snapshot().find("train/batch-output")->waiting_for,
              ElementsAre("its stage to start"));
  train.stop();
  EXPECT_EQ(runtime.snapshot().find("train"), nullptr);
  stage.run_until_idle();
  EXPECT_TRUE(is_error(waiting.error(), Errc::cancelled));
  EXPECT_EQ(runtime.memory().live_bytes(), 0);
}

STAGE_TEST(InputStages, EachStartIsTheNextPass) {
  std::vector<std::int64_t> passes;
  const InputStage input(runtime, "stage",
                         Pipeline::source([&](Worker, Queue, std::int64_t pass) -> Task<> {
                           passes.push_back(pass);
                           co_return;
                         }));
  for (const std::optional<int> pass : {std::optional<int>(), {}, {7}, {}}) {
    pass ? input.start(*pass) : input.start();
    drain(input);
  }
  EXPECT_THAT(passes, ElementsAre(0, 1, 7, 8));
}

STAGE_TEST(InputStages, ASourcesFailureIsNeverTakenForTheEndOfInput) {
  const Queue closed(runtime, {.name = "other"});
  closed.close();
  const InputStage input(runtime, "stage",
                         Pipeline::source([&](Worker, Queue, std::int64_t) -> Task<> {
                           co_await closed.async_pop();
                         }).batch(2));
  input.start();
  EXPECT_FAILS(Errc::closed, "worker \"stage/source\"", input.pop());
}

TEST(InputStagesUnderLoad, CanBeDrivenFromSeveralThreadsAtOnce) {
  Runtime runtime({.threads = 2});
  const InputStage input(runtime, "stage", numbers(50, false).shuffle(4).batch(2).repeat());
  std::atomic<bool> is_over = false;
  const std::jthread consumer([&] {
    while (!is_over) {
      const std::exception_ptr error = thrown_by([&] { EXPECT_EQ(input.pop().at(0).size(), 2); });
      EXPECT_TRUE(!error || is_error(error, Errc::cancelled));
    }
  });
  for (int round = 0; round < 200; ++round) {
    input.start();
    input.pause();
    input.start();
    EXPECT_EQ(input.pop().at(0).size(), 2);
    if (round % 2 == 0) input.stop();
  }
  is_over = true;
}

/// The same numbers as a data set, with a label that is their negative.
Dataset numbered_data(const Scratch& scratch, int count, std::int64_t memory_bytes) {
  std::string table = "x,label\n";
  for (int i = 0; i < count; ++i) table += fmt::format("{},{}\n", i, -i);
  return read_dataset(scratch.write("rows.csv", table),
                      {.labels = Labels::values, .memory_bytes = memory_bytes});
}

TEST(DataPipeline, ShufflesEveryRowOnceAndTheSameFromMemoryOrFromDisk) {
  constexpr int count = 40'000;  // More than stays in memory with no allowance.
  const Scratch scratch;
  const Runtime runtime({.threads = 2});
  std::vector<Batches> passes;
  for (const std::int64_t memory_bytes : {0, 1 << 20}) {
    const DataRows rows = numbered_data(scratch, count, memory_bytes).train;
    const InputStage input(runtime, "input", Pipeline::rows(rows).shuffle(count, 7).batch(1000));
    for (int pass = 0; pass < 2; ++pass) {
      input.start(pass);
      passes.push_back(drain(input));
    }
  }
  EXPECT_EQ(passes[0], passes[2]);
  EXPECT_EQ(passes[1], passes[3]);
  EXPECT_NE(passes[0], passes[1]);
  Rows all;
  for (const Rows& batch : passes[0]) {
    // A file that is sorted by class must not give batches that are.
    EXPECT_NEAR(std::reduce(batch.begin(), batch.end()) / 1000, count / 2.0, count / 20.0);
    all.insert(all.end(), batch.begin(), batch.end());
  }
  std::ranges::sort(all);
  EXPECT_TRUE(std::ranges::equal(all, std::views::iota(0, count)));
}

TEST(DataPipeline, GivesSingleRowsToAMapAndRefusesAnEmptySet) {
  const Scratch scratch;
  const Runtime runtime({.threads = 2});
  const Dataset data = numbered_data(scratch, 200, 0);
  const InputStage input(
      runtime, "input", Pipeline::rows(data.train).shard(2, 1).map([](Record row) { return row; }));
  input.start();
  const Batches rows = drain(input);
  ASSERT_THAT(rows, SizeIs(100));
  EXPECT_THAT(rows[99], ElementsAre(199));
  EXPECT_EQ(DataRows().size(), 0);
  EXPECT_FAILS(Errc::invalid_argument, "no test set", Pipeline::rows(data.test));
}

}  // namespace
}  // namespace troupe::test
