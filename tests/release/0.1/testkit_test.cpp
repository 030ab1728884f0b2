#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

TEST(Release01, Stages) {
  Stage stage({.seed = 1,
               .runtime = {.threads = 2},
               .step_time = 0s,
               .max_steps = 1000,
               .history = 24,
               .real_files = false,
               .gpus = 1,
               .gpu_bytes = 1 << 20,
               .check_leaks = true});
  const Queue queue(stage.runtime());
  const Outcome<Record> cancelled = queue.async_pop(stage.capture());
  const Outcome<> slept = stage.runtime().async_sleep(2h, stage.capture());
  stage.yield();
  stage.run_until_idle();
  EXPECT_FALSE(stage.step());
  cancelled.cancel();
  stage.advance(1h);
  EXPECT_TRUE(cancelled.error() && cancelled.error_code() == Errc::cancelled);
  EXPECT_FALSE(stage.run_until([&] { return slept.is_done(); }, 1min));
  stage.run_until([&] { return slept.succeeded(); });
  EXPECT_TRUE(slept.completed_at() == 2h && stage.elapsed() == 2h && stage.steps() > 0);
  EXPECT_THAT(stage.history(), HasSubstr("queue"));
  EXPECT_NE(stage.digest(), Stage().digest());
  stage.stop_runtime();
  EXPECT_THAT([&] { queue.pop(); }, fails_with(Errc::cancelled));
}

TEST(Release01, Searches) {
  const StageBody unlucky = [](Stage& stage) { EXPECT_NE(stage.choose(4), 3); };
  for (const Search search : {Search::mixed, Search::random, Search::pct, Search::exhaustive}) {
    const Failure found =
        explore(1000, unlucky, {.search = search, .depth = 2, .stage = {.seed = 1}})
            .failure.value();
    EXPECT_THAT(found.message, HasSubstr("choose"));
    EXPECT_EQ(explore(1, unlucky, {.replay = found.schedule}).failure.value().digest, found.digest);
  }
  const Exploration all =
      for_each_schedule(100, [](Stage& stage) { EXPECT_LT(stage.choose(2), 2); },
                        {.search = Search::exhaustive, .max_deviations = 1});
  EXPECT_TRUE(all.exhausted && all.schedules >= 2 && !all.failure);
}

TEST(Release01, Matchers) {
  const Tolerance loose{.relative = 0, .absolute = 0.5, .nan_matches_nan = false};
  EXPECT_THAT((NamedTensors{{"a", scalar(1.25)}}), tensors_near({{"a", scalar(1.0)}}, loose));
  std::ostringstream text;
  PrintTo(scalar(25), &text);
  PrintTo(Errc::stale, &text);
  PrintTo(LoggedRun{.scalars = {{"loss", {}}}}, &text);
  EXPECT_THAT(text.str(), testing::ContainsRegex("25.*stale.*loss"));
}

using Release01Kit = OnAStage;

TEST_F(Release01Kit, Probes) {
  Probe<std::variant<int, std::string>> peer(stage, "peer");
  peer.address().send(1);
  peer.address().send("two");
  EXPECT_EQ(peer.expect().index(), 0U);
  EXPECT_EQ(peer.expect<std::string>(testing::_, 1s), "two");
  peer.expect_none(1h);
}

TEST_F(Release01Kit, FaultsOfActors) {
  const Faults& faults = stage.faults();
  const Supervisor team(runtime);
  const Fault crash = faults.crash("team/*", nth(1));
  team.start("w", [](Worker) -> Task<> { co_return; });
  team.join();
  EXPECT_TRUE(crash.hits() == 1 && team.restarts() == 1);

  const Queue queue(runtime);
  const auto start = stage.elapsed();
  faults.delay("queue", 1h, {.only = 1, .chance = 1});
  queue.push({scalar(1)});
  EXPECT_EQ(stage.elapsed() - start, 1h);
  const Fault stall = faults.stall("queue", by_chance(1));
  const auto popped = queue.async_pop(later());
  stage.advance(1h);
  EXPECT_FALSE(popped.is_done());
  stall.lift();
  EXPECT_THAT(popped.get(), SizeIs(1));

  const Value x = graph.input("x", f32, {});
  const auto run_on = [&](Device device) {
    return [&, device] {
      Session(runtime, graph, {.device = device}).run({{x, scalar(1.F)}}, exp(x));
    };
  };
  faults.fail_op("exp", nth(1));
  EXPECT_THAT(run_on(Device::cpu()), fails_with(Errc::failed));
  faults.fail_allocation("*", nth(1));
  EXPECT_THAT(run_on(Device::cpu()), fails_with(Errc::out_of_memory));
  faults.fail_gpu("cuda:0");
  EXPECT_THAT(run_on(Device::cuda()), fails_with(Errc::unavailable));
}

TEST_F(Release01Kit, FaultsOfTheDisk) {
  const CheckpointDirectory saves(runtime, "saves");
  const auto save = [&] { saves.save({.step = 2}); };
  const Fault short_write = stage.faults().short_write(nth(1));
  saves.save({.step = 1});
  EXPECT_EQ(short_write.hits(), 1);
  const Fault full = stage.faults().fill_disk();
  EXPECT_THAT(save, fails_with(Errc::io));
  full.lift();
  const Fault cut = stage.faults().cut_power(nth(1), Loss::some);
  EXPECT_THAT(save, fails_with(Errc::io));
  cut.lift();

  const Disk& disk = stage.disk();
  const Scratch scratch;
  disk.power_cycle(Loss::all);
  EXPECT_EQ(saves.load_latest().checkpoint.value().step, 1);
  disk.write("a", "text");
  disk.copy_out("a", scratch / "a");
  disk.copy_in(scratch / "a", "b");
  EXPECT_EQ(disk.read("b"), "text");
}

}  // namespace
}  // namespace user
