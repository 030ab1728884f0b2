#include <sys/resource.h>
#include <unistd.h>

#include "actors/testkit/memory_disk.hpp"
#include "io/events/event_directories.hpp"
#include "tests/support/actors.hpp"
#include "tests/support/events.hpp"
#include "tests/support/faults.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

/// Four steps of a second each, with a checkpoint after each.
Training slow_training(const Runtime& runtime, const std::filesystem::path& logdir) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 1});
  const Value loss = mean(square(nn::Dense(graph.scope("line"), 1, 1)(x)));
  return {runtime,
          graph,
          {.inputs = {x}, .loss = loss},
          Pipeline::rows({Tensor::full({f32, {4, 1}}, 1)}).batch(1),
          {.logdir = logdir,
           .log_every = 1,
           .checkpoint_every = 1,
           .after_step = [&runtime](const TrainingStatus&) { return runtime.async_sleep(1s); }}};
}

struct LogDirectoryJobs : OnStage {
  Scratch scratch;
};

STAGE_TEST(LogDirectoryJobs, ASecondIsRefusedUnderAnyNameUntilTheFirstHasEnded) {
  const Training first = slow_training(runtime, scratch / "logs");
  const Outcome call = first.async_run(stage.capture());
  stage.advance(1500ms);
  create_directory_symlink(scratch / "logs", scratch / "link");
  for (const char* name : {"logs", "logs/../logs/", "link"})
    EXPECT_FAILS(Errc::already_exists, "in use", slow_training(runtime, scratch / name).run());
  EXPECT_EQ(call.get().step, 4);
  EXPECT_EQ(read_series(scratch / "logs", "loss/train").size(), 4);
  EXPECT_EQ(slow_training(runtime, scratch / "link").run().resumed_from_step, 4);
}

STAGE_TEST(LogDirectoryJobs, AJobCanStartAfterOneThatWasCancelledInASave) {
  stage.faults().delay("(disk)", 300ms);
  const Training first = slow_training(runtime, scratch.path());
  const Outcome call = first.async_run(stage.capture());
  stage.advance(stage.choose(50) * 100ms);
  call.cancel();
  EXPECT_FAILS(Errc::cancelled, "", call.get());
  EXPECT_EQ(slow_training(runtime, scratch.path()).run().step, 4);
}

TEST(LogDirectoryLocks, AdmitTheJobsOfTheirOwnRuntimeOnlyAndHoldNoDescriptor) {
  testkit::Stage stage({.real_files = true});
  const Scratch scratch;
  const Runtime other({.threads = 1});
  const std::size_t descriptors = open_descriptors();
  std::optional<LogDirectoryLock> lock(std::in_place, stage.runtime(), scratch.path());
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_EQ(slow_training(stage.runtime(), scratch.path()).run().step, 4);
  EXPECT_FAILS(Errc::already_exists, "in use", slow_training(other, scratch.path()).run());
  EXPECT_FAILS(Errc::already_exists, "in use", LogDirectoryLock(other, scratch.path()));
  lock.reset();
  EXPECT_EQ(slow_training(other, scratch.path()).run().resumed_from_step, 4);
}

TEST(LogDirectoryLocks, DieWithTheirProcessThoughItsForkedChildLives) {
  const Scratch scratch;
  std::array<int, 2> alive{};  // The forked child ends when this test closes the pipe.
  ASSERT_EQ(::pipe(alive.data()), 0);
  constexpr int died_with_the_lock = 42;
  const auto die = [&] {
    const Runtime runtime({.threads = 1});
    const LogDirectoryLock lock(runtime, scratch.path());
    if (::fork() != 0) ::_exit(died_with_the_lock);
    char byte = 0;
    ::close(alive[1]);
    ::_exit(static_cast<int>(::read(alive[0], &byte, 1)));
  };
  EXPECT_EQ(in_child_process(die), died_with_the_lock);
  EXPECT_NO_THROW(LogDirectoryLock(Runtime({.threads = 1}), scratch.path()));
  for (const int end : alive) ::close(end);
}

TEST(ManyRuns, NeedFewDescriptors) {
  constexpr int workers = 2000;
  const Scratch scratch;
  const auto log = [&] {
    const rlimit few{64, 64};
    if (::setrlimit(RLIMIT_NOFILE, &few) != 0) throw std::runtime_error("no limit");
    const Runtime runtime({.threads = 2});
    const SummaryWriter logs(runtime, scratch.path());
    const Supervisor team(runtime, {.max_restarts = 0});
    for (int i = 0; i < workers; ++i) {
      team.start(std::to_string(i), [&, i](Worker self) -> Task<> {
        co_await logs.run(self.name()).async_scalar("n", i, 0);
      });
    }
    team.join();
    logs.flush();
  };
  ASSERT_EQ(in_child_process(log), 0);
  for (int i = 0; i < workers; ++i)
    ASSERT_EQ(read_series(scratch / std::to_string(i), "n"), (Series{{0, i}}));
}

class CountingDisk final : public detail::MemoryDisk {
 public:
  int list(const detail::Path& directory, std::vector<std::string>& names) override {
    const int result = MemoryDisk::list(directory, names);
    names_listed += std::ssize(names);
    return result;
  }

  std::int64_t names_listed = 0;
};

TEST(SuccessiveEventFiles, AreNamedInOrderWithoutListingThoseBefore) {
  CountingDisk disk;
  detail::EventDirectories directories;
  const std::chrono::system_clock::time_point now(1'700'000'000s);
  const auto create = [&](const std::string& directory) {
    return directories.create_file(disk, directory, "", now).path().filename().string();
  };
  std::string last;
  for (int i = 0; i < 1000; ++i) {
    const std::string name = create(i % 2 == 0 ? "logs" : "logs/");
    ASSERT_GT(name, std::exchange(last, name));
    create("logs/run" + std::to_string(i));
  }
  EXPECT_LT(disk.names_listed, 1000);

  const std::string of_another_host = "events.out.tfevents.1800000000.zzz";
  ASSERT_TRUE(detail::File::create_new(disk, "logs/" + of_another_host));
  create("logs/one more run");
  EXPECT_GT(create("logs"), of_another_host);
}

}  // namespace
}  // namespace troupe::test
