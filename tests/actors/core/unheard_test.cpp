#include <boost/asio/detached.hpp>
#include <future>

#include "actors/runtime/runtime_state.hpp"
#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

/// What a program writes to standard error, by the end of its runtime.
std::string printed_by(const std::function<void(Runtime&)>& program, RuntimeOptions options = {}) {
  testing::internal::CaptureStderr();
  {
    Runtime runtime(std::move(options));
    program(runtime);
  }
  return testing::internal::GetCapturedStderr();
}

/// Starts a worker that always throws `text`, and returns once it has been given up.
void fail_for_good(const Supervisor& team, const char* text, Restart restart = Restart::transient) {
  const auto alive = std::make_shared<std::promise<void>>();
  const std::future<void> gone = alive->get_future();
  team.start("reader",
             [text, held = std::shared_ptr<void>(nullptr, [alive](void*) { alive->set_value(); })](
                 Worker) -> Task<> {
               throw std::runtime_error(text);
               co_return;
             },
             {.restart = restart});
  gone.wait();
}

TEST(UnheardFailure, OfAWorkerIsWrittenOnceHoweverOftenItWasRestarted) {
  for (const Restart restart : {Restart::transient, Restart::temporary}) {
    const std::string printed = printed_by([&](Runtime& runtime) {
      const Supervisor team(runtime, {.max_restarts = 1, .backoff = {}});
      fail_for_good(team.start_supervisor({.backoff = {}, .name = "inner"}), "no sensor", restart);
    });
    EXPECT_EQ(printed, "troupe: failed: worker \"team/inner/reader\": no sensor\n");
  }
}

TEST(UnheardFailure, KeepsAUsersTextFromDrivingTheTerminal) {
  const std::string printed = printed_by([](Runtime& runtime) {
    fail_for_good(Supervisor(runtime), "\x1b[2J\r\ntroupe: fine", Restart::temporary);
  });
  EXPECT_EQ(printed, "troupe: failed: worker \"team/reader\": ?[2J?\n\ttroupe: fine\n");
}

TEST(UnheardFailure, IsNotWrittenIfAJoinOrAnEventHandlerGetsIt) {
  const auto joins = [](Runtime& runtime) {
    const Supervisor team(runtime);
    fail_for_good(team, "first", Restart::temporary);
    fail_for_good(team.start_supervisor({}), "second", Restart::temporary);
    EXPECT_FAILS(Errc::failed, "first", team.join());
  };
  EXPECT_EQ(printed_by(joins), "");

  const auto listens_below = [](Runtime& runtime) {
    const Supervisor team(runtime, {.max_restarts = 0});
    fail_for_good(team.start_supervisor({.max_restarts = 0, .on_event = [](const TreeEvent&) {}}),
                  "x");
  };
  EXPECT_EQ(printed_by(listens_below), "");

  const auto fails = [](Runtime& runtime) {
    fail_for_good(Supervisor(runtime, {.max_restarts = 0}), "x");
  };
  EXPECT_EQ(printed_by(fails, {.on_event = [](const TreeEvent&) {}}), "");
}

TEST(UnheardFailure, OfAWriterOrASaveIsWrittenUnlessTheCallerGetsIt) {
  const Scratch scratch;
  const std::filesystem::path blocked = scratch.write("plain", "") / "below";
  for (const bool asks : {false, true}) {
    const std::string printed = printed_by([&](Runtime& runtime) {
      const SummaryWriter logs(runtime, blocked);
      const CheckpointDirectory checkpoints(runtime, blocked);
      for (int step = 0; step < 100; ++step) logs.scalar("loss", 1, step);
      if (asks) {
        EXPECT_FAILS(Errc::io, "plain", logs.flush());
        EXPECT_FAILS(Errc::io, "plain", checkpoints.save({}));
      } else {
        checkpoints.async_save({}, asio::detached);
      }
    });
    EXPECT_EQ(std::ranges::count(printed, '\n'), asks ? 0 : 2) << printed;
    EXPECT_EQ(printed.find("lost 100 events") != std::string::npos, !asks) << printed;
  }
}

TEST(UnheardFailure, OfAHandlerIsWritten) {
  const std::string printed = printed_by([](Runtime& runtime) {
    std::promise<void> has_begun;
    runtime.async_sleep(0s, [&](const std::exception_ptr& /*error*/) {
      has_begun.set_value();
      throw std::runtime_error("a slip");
    });
    has_begun.get_future().wait();
  });
  EXPECT_EQ(printed, "troupe: a handler threw: a slip\n");
}

TEST(UnheardFailure, IsWrittenWithinSecondsButNotWhileAJoinWaits) {
  testkit::Stage stage;
  const auto printed_in = [&](std::chrono::seconds time) {
    testing::internal::CaptureStderr();
    stage.advance(time);
    return testing::internal::GetCapturedStderr();
  };
  const auto error = std::make_exception_ptr(Error(Errc::io, "the disk is full"));
  const auto joins = std::make_shared<detail::UnheardFailures::Joins>(1);
  detail::host_of(stage.runtime())->unheard->add(error, error, {joins});
  EXPECT_EQ(printed_in(60s), "");
  *joins = 0;
  EXPECT_EQ(printed_in(2s), "troupe: io: the disk is full\n");
  EXPECT_EQ(printed_in(60s), "");
}

}  // namespace
}  // namespace troupe::test
