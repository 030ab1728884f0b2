#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "tests/support/actors.hpp"
#include "tests/support/events.hpp"
#include "tests/support/faults.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using Kind = Logged::Kind;
using testing::ElementsAre;

struct EventFiles : OnStage {
  std::int64_t buffered_bytes() const { return runtime.snapshot().find("writer")->bytes; }

  Scratch scratch;
  SummaryWriter logs{runtime, scratch.path()};
};

STAGE_TEST(EventFiles, NumbersThatAreNotFiniteAreCountedAndTheRunGoesOn) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float infinity = std::numeric_limits<float>::infinity();
  logs.histogram("h", tensor({1.F, 2.F, nan, infinity, -infinity}), 0);
  logs.histogram("h", tensor({nan, nan}), 1);
  logs.histogram("h", Tensor::full({f32, {0}}, 0), 2);
  logs.histogram("h", tensor({3.F, 3.F, 3.F}), 3);
  logs.scalar("s", nan, 4);
  logs.flush();

  const std::vector<Logged> histograms = of_kind(read_run(scratch.path()), Kind::histogram);
  ASSERT_EQ(histograms.size(), 4);
  EXPECT_THAT(histograms[0].numbers, ElementsAre(1, 2, 2, 3, 5));
  EXPECT_EQ(histograms[1].numbers.at(2), 0);
  EXPECT_EQ(histograms[2].numbers.at(2), 0);
  EXPECT_THAT(histograms[3].numbers, ElementsAre(3, 3, 3, 9, 27));
  EXPECT_EQ(read_series(scratch.path(), "h/non_finite"), (Series{{0, 3}, {1, 2}}));
  EXPECT_TRUE(std::isnan(read_series(scratch.path(), "s").at(0).second));
}

STAGE_TEST(EventFiles, HyperparametersAreWrittenAsTensorBoardsOwnClassesWriteThem) {
  logs.hyperparameters({{"a", false}, {"b", 0.5}, {"c", "ppo"}, {"d", HUGE_VAL}}, {"loss"});
  logs.hyperparameters({});
  EXPECT_FAILS(Errc::invalid_argument, "must be UTF-8", logs.hyperparameters({{"", 1.0}}));
  EXPECT_FAILS(Errc::invalid_argument, "is not UTF-8", logs.hyperparameters({{"a", "\xff"}}));
  logs.flush();

  std::vector<std::string> written;
  for (const Logged& value : of_kind(read_run(scratch.path()), Kind::plugin)) {
    written.push_back(value.tag + " ");
    for (const char byte : value.bytes) written.back() += fmt::format("{:02x}", byte & 0xFF);
  }
  // From `HParamsPluginData.SerializeToString`, in TensorBoard 2.20.
  EXPECT_THAT(
      written,
      ElementsAre(
          "_hparams_/experiment "
          "122622050a0161200222050a0162200322050a0163200122050a016420012a080a0612046c6f7373",
          "_hparams_/session_start_info "
          "1a310a070a0161120220000a0e0a0162120911000000000000e03f0a0a0a016312051a0370706f0a0a0a0164"
          "12051a03696e66",
          "_hparams_/session_start_info 1a00"));
}

LONG_STAGE_TEST(EventFiles, WritersAtOneInstantWithOneProcessIdNeverCollide) {
  for (const int first : {0, 12}) {
    const auto write_twelve = [&] {
      pretend_process_id(1);
      testkit::Stage own({.real_files = true});
      for (int step = first; step < first + 12; ++step) {
        SummaryWriter(own.runtime(), scratch.path()).scalar("n", step, step);
        own.run_until_idle();
      }
    };
    ASSERT_EQ(in_child_process(write_twelve), 0);
  }
  Series in_order(24);
  for (int step = 0; step < 24; ++step) in_order[step] = {step, step};
  EXPECT_EQ(read_series(scratch.path(), "n"), in_order);
  EXPECT_THAT(names_in(scratch.path()),
              testing::AllOf(testing::SizeIs(24),
                             testing::Each(testing::ContainsRegex("1700000000\\..*\\.1\\.0000"))));
}

LONG_STAGE_TEST(EventFiles, AFullDiskLosesOnlyWhatItRefusedAndSaysSo) {
  logs.scalar("n", 1, 1);
  logs.flush();
  const std::filesystem::path first = scratch / names_in(scratch.path()).at(0);
  const std::size_t size_of_one = std::filesystem::file_size(first);
  logs.scalar("n", 2, 2);
  logs.flush();
  const std::size_t record = std::filesystem::file_size(first) - size_of_one;
  const std::size_t torn_size = size_of_one + (48 * record) + (record / 2);
  {
    std::size_t room = torn_size - std::filesystem::file_size(first);
    const FaultyDisk disk([&](std::size_t wanted) {
      const std::size_t taken = std::min(wanted, room);
      room -= taken;
      return taken;
    });
    for (int step = 3; step <= 20'000; ++step) {
      logs.scalar("n", step, step);
      if (step == 100) stage.advance(1s);
    }
    EXPECT_LT(buffered_bytes(), 300'000);
    EXPECT_FAILS(Errc::io, "lost 19951 events: cannot write", logs.flush());
    EXPECT_EQ(events.lines.at(0), "sink_failed writer");
    EXPECT_TRUE(is_error(events.errors[0], Errc::io, "No space left on device"));
  }
  logs.scalar("n", 7, 20'001);
  logs.flush();

  EXPECT_EQ(std::filesystem::file_size(first), torn_size);
  std::vector<Logged> logged;
  EXPECT_THROW(read_event_file(first, logged), std::runtime_error);
  EXPECT_EQ(of_kind(logged, Kind::scalar).size(), 49);
  ASSERT_EQ(names_in(scratch.path()).size(), 2);
  read_event_file(scratch / names_in(scratch.path())[1], logged);
  EXPECT_EQ(logged.back().step, 20'001);
}

LONG_STAGE_TEST(EventFiles, ASlowDiskPushesBackAndLosesNothing) {
  stage.faults().delay("(disk)", 1min);
  const std::string megabyte(1 << 20, 'x');
  const Supervisor team(runtime);
  int logged = 0;
  team.start("w", [&](Worker /*self*/) -> Task<> {
    for (; logged < 12; ++logged) co_await logs.async_text("t", megabyte, logged);
  });
  stage.advance(30s);
  EXPECT_EQ(logged, 5);
  EXPECT_LT(buffered_bytes(), 6 << 20);
  EXPECT_THAT(runtime.snapshot().find("team/w")->waiting_for, ElementsAre("log on \"writer\""));
  EXPECT_THAT(runtime.snapshot().find("writer")->waiting_for, ElementsAre("the disk"));
  team.join();
  EXPECT_EQ(of_kind(read_run(scratch.path()), Kind::text).size(), 12);
}

STAGE_TEST(EventFiles, AStopWaitsForASlowDiskAndReportsTheDelay) {
  stage.faults().delay("(disk)", 1min);
  logs.scalar("n", 1, 1);
  stage.stop_runtime();
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 1}}));
  EXPECT_THAT(events.lines, ElementsAre("overdue writer"));
  EXPECT_TRUE(is_error(events.errors.at(0), Errc::deadline_exceeded, "waiting for the disk"));
}

STAGE_TEST(EventFiles, TagsAreKeptByteForByteOrRefused) {
  const std::vector<std::string> tags{"a b", "a_b", "loss (mean) %", "w:0", "損失/train"};
  for (int i = 0; i < 5; ++i) {
    logs.scalar(tags[i], i, 0);
    EXPECT_FAILS(Errc::invalid_argument, "tag", logs.scalar("", 0, 0));
    EXPECT_FAILS(Errc::invalid_argument, "UTF-8", logs.scalar("\xC3\x28", 0, 0));
  }
  logs.flush();
  EXPECT_EQ(of_kind(read_run(scratch.path()), Kind::scalar).size(), 5);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(read_series(scratch.path(), tags[i]), (Series{{0, i}}));
}

TEST(LiveEventFiles, EightWorkersEachKeepOneFileWhoseStepsRise) {
  const Scratch scratch;
  Runtime runtime({.threads = 3});
  const SummaryWriter logs(runtime, scratch.path());
  const Supervisor team(runtime, {.max_restarts = 0});
  const auto series_of = [](int worker, int steps) {
    Series series(steps);
    for (int step = 0; step < steps; ++step) series[step] = {step, worker * step};
    return series;
  };
  for (int worker = 0; worker < 8; ++worker) {
    team.start(std::to_string(worker), [&, worker](Worker self) -> Task<> {
      const SummaryWriter own = logs.run(self.name());
      for (int step = 0; step < 100; ++step) {
        co_await own.async_scalar("reward", worker * step, step);
        if (step % 30 != 0) continue;
        co_await own.async_flush();
        // What a reader sees while the others go on writing.
        EXPECT_EQ(read_series(scratch / self.name(), "reward"), series_of(worker, step + 1));
      }
    });
  }
  team.join();
  for (int worker = 0; worker < 8; ++worker) {
    EXPECT_EQ(read_series(scratch / std::to_string(worker), "reward"), series_of(worker, 100));
    EXPECT_EQ(names_in(scratch / std::to_string(worker)).size(), 1);
  }
}

}  // namespace
}  // namespace troupe::test
