#include <map>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using namespace testkit;

// Each program has a bug that a user might write. With `is_fixed`, the bug is corrected.

/// Two workers, out of step with each other, add to a counter by reading it and writing it back.
void lost_update(Stage& stage, bool is_fixed) {
  const Variable count = Graph().variable("count", scalar(0));
  const Value increment = assign_add(count, 1);
  const Value rollout = tanh(exp(sin(cos(cast(count, f32)))));
  const Session session(stage.runtime(), count.graph());
  const Supervisor team(stage.runtime());
  for (const int rollouts : {0, 3}) {
    team.start(std::to_string(rollouts), [&, rollouts](Worker /*self*/) -> Task<> {
      for (int i = 0; i < rollouts; ++i) co_await session.async_run(Feeds(), rollout);
      if (is_fixed) {
        co_await session.async_run(Feeds(), increment);
      } else {
        const Tensor before = co_await session.variables().async_read(count);
        co_await session.variables().async_assign(count, scalar(before.item<int>() + 1));
      }
    });
  }
  team.join();
  EXPECT_THAT(session.variables().read(count), tensor_eq(scalar(2)));
}

/// The producer with the most to do closes the queue, on the guess that it finishes last.
void close_races_a_push(Stage& stage, bool is_fixed) {
  const Queue rows(stage.runtime());
  const Supervisor team(stage.runtime(), {.max_restarts = 0});
  for (const int count : {2, 12}) {
    team.start(std::to_string(count), [&, count](Worker /*self*/) -> Task<> {
      for (int i = 0; i < count; ++i) co_await rows.async_push(Record());
      if (count == 12 && !is_fixed) rows.close();
    });
  }
  team.join();
  rows.close();
  EXPECT_EQ(rows.pop_up_to(16).size(), 14);
}

/// Two workers each take a buffer from two pools, in opposite orders.
void two_queue_deadlock(Stage& stage, bool is_fixed) {
  const Queue inputs(stage.runtime(), {.name = "inputs"});
  const Queue outputs(stage.runtime(), {.name = "outputs"});
  for (const Queue& pool : {inputs, outputs}) pool.push({});
  const Supervisor team(stage.runtime());
  const auto borrow = [](int warm_up, Queue first, Queue second) {
    return [=](Worker self) -> Task<> {
      for (int i = 0; i < warm_up; ++i) co_await self.async_sleep(0s);
      const Record one = co_await first.async_pop();
      const Record other = co_await second.async_pop();
      co_await second.async_push(other);
      co_await first.async_push(one);
    };
  };
  team.start("encoder", borrow(0, inputs, outputs));
  team.start("decoder", is_fixed ? borrow(3, inputs, outputs) : borrow(3, outputs, inputs));
  team.join();
}

/// A learner announces each version without waiting for its update to commit.
void stale_weights(Stage& stage, bool is_fixed) {
  const Variable weights = Graph().variable("weights", scalar(0.F));
  const Value update = assign_add(weights, 1);
  const Session session(stage.runtime(), weights.graph());
  const Queue versions(stage.runtime());
  const Supervisor team(stage.runtime());
  team.start("learner", [&](Worker /*self*/) -> Task<> {
    for (int version = 1; version <= 2; ++version) {
      if (is_fixed) {
        co_await session.async_run(Feeds(), update);
      } else {
        session.async_run({}, update, [](auto&&...) {});
      }
      co_await versions.async_push(Record(1, scalar(static_cast<float>(version))));
      co_await stage.runtime().async_sleep(1s);
    }
  });
  team.start("player", [&](Worker self) -> Task<> {
    for (int episode = 0; episode < 2; ++episode) {
      const Record version = co_await versions.async_pop();
      for (int reset = 0; reset < 6; ++reset) co_await self.async_sleep(0s);
      const Tensor used = co_await session.async_run(Feeds(), weights);
      EXPECT_THAT(used, tensor_eq(version[0]));
    }
  });
  team.join();
}

/// An evaluator reports that it is done, counting on the trainer's later flush for its own event.
void missed_flush(Stage& stage, bool is_fixed) {
  const SummaryWriter logs(stage.runtime(), "logs");
  const Queue done(stage.runtime());
  const Supervisor team(stage.runtime());
  team.start("trainer", [&](Worker /*self*/) -> Task<> {
    for (int step = 0; step < 8; ++step) co_await logs.async_scalar("loss", 1, step);
    co_await logs.async_flush();
    co_await done.async_push(Record());
  });
  team.start("evaluator", [&](Worker /*self*/) -> Task<> {
    co_await logs.async_scalar("accuracy", 0.5, 0);
    if (is_fixed) co_await logs.async_flush();
    co_await done.async_push(Record());
  });
  done.pop_many(2);
  EXPECT_THAT(read_logged_run(stage.disk(), "logs"), has_scalars("accuracy", testing::SizeIs(1)));
}

/// A service's table of requests in progress, which a worker clears only if it gets that far.
void leak_on_restart(Stage& stage, bool is_fixed, std::map<int, Tensor>& in_progress) {
  in_progress.clear();
  const Value x = Graph().input("x", f32, {});
  const Value activations = exp(x);
  const Session session(stage.runtime(), x.graph());
  const SummaryWriter logs(stage.runtime(), "logs");
  const Supervisor team(stage.runtime(), {.max_restarts = 100});
  stage.faults().crash("team/server", by_chance(0.02));
  int requests = 0;
  team.start("server", [&](Worker /*self*/) -> Task<> {
    while (requests < 3) {
      const int id = ++requests;
      const std::shared_ptr<void> guard(nullptr, [&](void*) {
        if (is_fixed) in_progress.erase(id);
      });
      const Feeds feeds{{x, scalar(1.F)}};
      Tensor result = co_await session.async_run(feeds, activations);
      in_progress[id] = std::move(result);
      co_await logs.async_scalar("served", id, id);
      in_progress.erase(id);
    }
  });
  team.join();
}

/// docs/testing.md gives the counts that this records, with `--gtest_output=json`.
void expect_found(const std::function<void(Stage&, bool)>& program, const std::string& symptom) {
  const auto broken = [&](Stage& stage) { program(stage, false); };
  std::vector<std::int64_t> needed;
  for (std::uint64_t seed = 0; seed < 11'000; seed += 1000) {
    const Exploration found = explore(1000, broken, {.stage = {.seed = seed}});
    ASSERT_TRUE(found.failure) << "from seed " << seed;
    EXPECT_THAT(found.failure->message, testing::HasSubstr(symptom));
    const Exploration replayed = explore(1, broken, {.replay = found.failure->schedule});
    ASSERT_TRUE(replayed.failure);
    EXPECT_EQ(replayed.failure->message, found.failure->message);
    needed.push_back(found.schedules);
  }
  std::ranges::sort(needed);
  testing::Test::RecordProperty("median", static_cast<int>(needed[needed.size() / 2]));
  testing::Test::RecordProperty("most", static_cast<int>(needed.back()));
  EXPECT_GT(needed.back(), 1) << "a bug that every schedule shows needs no search";
  for_each_schedule(200, [&](Stage& stage) { program(stage, true); });
}

TEST(PlantedBugs, ALostUpdate) { expect_found(lost_update, "is 1, not 2"); }
TEST(PlantedBugs, ACloseThatRacesAPush) {
  expect_found(close_races_a_push, "the queue \"queue\" is closed");
}
TEST(PlantedBugs, ATwoQueueDeadlock) {
  expect_found(two_queue_deadlock, R"("team/encoder" waits for pop on "outputs")");
}
TEST(PlantedBugs, StaleWeights) { expect_found(stale_weights, "Value of: used"); }
TEST(PlantedBugs, AMissedFlush) { expect_found(missed_flush, "no scalar of that tag"); }

TEST(PlantedBugs, ALeakOnRestart) {
  std::map<int, Tensor> in_progress;
  expect_found([&](Stage& stage, bool is_fixed) { leak_on_restart(stage, is_fixed, in_progress); },
               "tensor f32[] from exp");
}

}  // namespace
}  // namespace troupe::test
