#include <set>

#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

using Release01Actors = OnAStage;

TEST_F(Release01Actors, AreSupervised) {
  std::vector<TreeEvent> events;
  const Supervisor top(runtime,
                       {.strategy = Strategy::rest_for_one,
                        .max_restarts = 3,
                        .period = 5s,
                        .backoff = 1ms,
                        .max_backoff = 1s,
                        .stop_deadline = 5s,
                        .name = "top",
                        .on_event = [&](const TreeEvent& event) { events.push_back(event); }});
  const Supervisor team =
      top.start_supervisor({.strategy = Strategy::one_for_all, .name = "team"}, Restart::permanent);
  const Queue out(top);
  const WorkerBody body = [&](Worker self) -> Task<> {
    if (self.restarts() == 0) throw std::runtime_error("the first try fails");
    const auto start = self.now();
    co_await self.async_sleep(1h);
    const auto read = [] { return 7; };
    const int number = co_await self.async_run_blocking(read);
    EXPECT_TRUE(self.now() - start == 1h && !self.stop_requested());
    EXPECT_EQ(self.path(), team.path() + '/' + self.name());
    co_await out.async_push(Record(1, scalar(number)));
  };
  team.start("w", body, {.restart = Restart::transient, .outputs = {out}});
  team.join();
  team.async_join(later()).get();
  EXPECT_EQ(out.pop().at(0).item<int>(), 7);
  EXPECT_EQ(team.restarts(), 1);
  ASSERT_THAT(events, SizeIs(1));
  EXPECT_TRUE(events[0].kind == TreeEvent::Kind::restarted && events[0].path == "top/team/w");
  EXPECT_THAT(events[0].error, fails_with(Errc::failed, "the first try"));
  using Kind = TreeEvent::Kind;
  EXPECT_THAT(std::set({Kind::failed, Kind::escalated, Kind::overdue, Kind::sink_failed,
                        Kind::job_stopped, Kind::device_failed}),
              SizeIs(6));

  top.remove("team");
  EXPECT_THAT([&] { top.async_remove("team", later()).get(); }, fails_with(Errc::not_found));
  top.request_stop();
  top.async_stop(later()).get();
  top.stop();
  EXPECT_THAT([&] { top.start("late", body, {.restart = Restart::temporary}); },
              fails_with(Errc::closed));
}

struct Total {
  Answer<int> answer;
};
using Counted = std::variant<int, Total>;

TEST_F(Release01Actors, TakeMessages) {
  const Supervisor team(runtime, {.strategy = Strategy::one_for_one});
  const auto count = [](Worker, Inbox<Counted> inbox) -> Task<> {
    for (int total = 0;;) {
      const Counted message = co_await inbox.async_receive();
      if (const int* amount = std::get_if<int>(&message)) {
        total += *amount;
        continue;
      }
      if (total == 0) std::get<Total>(message).answer.set_error(failure());
      std::get<Total>(message).answer.set_value(total);
    }
  };
  const Address<Counted> counter = team.start<Counted>("counter", count, {.mailbox_capacity = 1});
  EXPECT_THAT([&] { counter.ask(Total{}, 1s); }, fails_with(Errc::io));
  counter.send(2);
  counter.async_send(3, later()).get();
  EXPECT_EQ(counter.async_ask(Total{}, 1s, later()).get(), 5);
}

TEST_F(Release01Actors, AreTimedAndObserved) {
  const auto start = runtime.now();
  runtime.sleep(1h);
  runtime.async_sleep(1h, later()).get();
  EXPECT_EQ(runtime.now() - start, 2h);

  const Queue queue(runtime, {.name = "rows"});
  queue.push({scalar(1.0)});
  const ActorSnapshot tree = runtime.snapshot();
  const ActorSnapshot& rows = *tree.find("rows");
  EXPECT_TRUE(rows.path == "rows" && rows.kind == "queue" && rows.state == ActorState::idle);
  EXPECT_TRUE(rows.bytes == 8 && rows.mailbox == 0 && rows.restarts == 0);
  EXPECT_TRUE(rows.waiting_for.empty() && rows.children.empty());
  EXPECT_THAT(to_string(tree), HasSubstr("rows"));
  EXPECT_THAT((std::array{to_string(ActorState::running), to_string(ActorState::waiting),
                          to_string(ActorState::restarting), to_string(ActorState::stopping)}),
              ElementsAre("running", "waiting", "restarting", "stopping"));
}

TEST_F(Release01Actors, Queues) {
  const auto numbers = [](const std::vector<Record>& records) { return stack_records(records)[0]; };
  const Queue queue(runtime, {.capacity = 16,
                              .order = QueueOrder::priority,
                              .min_after_pop = 0,
                              .seed = 0,
                              .name = "queue",
                              .rank = std::nullopt});
  EXPECT_THAT([&] { queue.within(1s).pop(); }, fails_with(Errc::deadline_exceeded));
  queue.push_many({{scalar(6)}, {scalar(5)}, {scalar(4)}});
  queue.async_push_many({{scalar(3)}, {scalar(2)}, {scalar(1)}}, later()).get();
  queue.close(failure());
  EXPECT_EQ(queue.async_pop(later()).get().at(0).item<int>(), 1);
  EXPECT_THAT(numbers(queue.pop_many(2)), tensor_eq(tensor({2, 3})));
  EXPECT_THAT(numbers(queue.async_pop_many(1, later()).get()), tensor_eq(tensor({4})));
  EXPECT_THAT(numbers(queue.pop_up_to(3)), tensor_eq(tensor({5, 6})));
  EXPECT_THAT([&] { queue.async_pop_up_to(3, later()).get(); }, fails_with(Errc::io));
  static_assert(QueueOrder::fifo != QueueOrder::shuffle);
}

TEST_F(Release01Actors, Pipelines) {
  const Pipeline passes = Pipeline::source([](Worker, Queue out, std::int64_t pass) -> Task<> {
    for (int i = 0; i < 5; ++i) co_await out.async_push(Record(1, scalar(i + (10 * pass))));
  });
  const Callback<Record(Record)> same = [](Record record) { return record; };
  EXPECT_TRUE(same && !Callback<Record(Record)>());
  const auto awaiting = [&](Record record) { return same(std::move(record)); };
  const InputStage input(runtime, "input",
                         passes.shard(2, 0).map(awaiting).prefetch(4).shuffle(1, 7).batch(
                             2, {.drop_remainder = true}));
  input.start(3);
  input.pause();
  input.start();
  EXPECT_THAT(input.pop().at(0), tensor_eq(tensor<std::int64_t>({30, 32})));
  EXPECT_THAT([&] { input.async_pop(later()).get(); }, fails_with(Errc::closed));
  input.stop();
  input.async_stop(later()).get();

  const InputStage twice(runtime, "twice", Pipeline::rows({tensor({1, 2})}).repeat(2).batch(4));
  twice.start();
  EXPECT_THAT(twice.pop().at(0), tensor_eq(tensor({1, 2, 1, 2})));
}

TEST_F(Release01Actors, Log) {
  const Value x = graph.constant(tensor({0.5F}, {1, 1}));
  summary::scalar(graph, "s", x);
  summary::histogram(graph, "h", x);
  summary::image(graph, "i", x);
  const Tensor fetched = value_of(graph.summaries());
  const Tensor pixel = value_of(x);

  const SummaryWriter logs =
      SummaryWriter(runtime, "logs", {.name = "writer", .rank = std::nullopt}).run("a");
  logs.mark_start(0);
  logs.graph(graph);
  logs.write(fetched, 0);
  logs.scalar("s", 1, 1);
  logs.histogram("h", pixel, 1);
  logs.image("i", pixel, 1);
  logs.text("t", "forgotten", 2);
  logs.flush();
  logs.sync();
  logs.async_mark_start(2, later()).get();
  logs.async_graph(graph, later()).get();
  logs.async_write(fetched, 2, later()).get();
  logs.async_scalar("s", 3, 3, later()).get();
  logs.async_histogram("h", pixel, 3, later()).get();
  logs.async_image("i", pixel, 3, later()).get();
  logs.async_text("t", "kept", 3, later()).get();
  logs.async_flush(later()).get();
  logs.async_sync(later()).get();

  const LoggedRun run = testkit::read_logged_run(stage.disk(), "logs/a");
  EXPECT_THAT(run,
              has_scalars("s", ElementsAre(Pair(0, 0.5), Pair(1, 1), Pair(2, 0.5), Pair(3, 3))));
  EXPECT_THAT(run.histograms.at("h"), SizeIs(4));
  EXPECT_THAT(run.images.at("i"), SizeIs(4));
  EXPECT_THAT(run.texts.at("t"), ElementsAre(Pair(3, HasSubstr("kept"))));
}

TEST_F(Release01Actors, KeepCheckpoints) {
  const CheckpointDirectory saves(runtime, "saves", {.keep = 1, .name = "checkpoints"});
  EXPECT_FALSE(saves.load_latest().checkpoint);
  saves.save({.step = 1});
  saves.async_save({.step = 2}, later()).get();
  EXPECT_THAT(stage.disk().list("saves"), ElementsAre("step-2.safetensors"));
  const LatestCheckpoint latest = saves.async_load_latest(later()).get();
  EXPECT_TRUE(latest.checkpoint.value().step == 2 && latest.skipped.empty());
}

}  // namespace
}  // namespace user
