#include <thread>

#include <troupe/logged_run.hpp>

#include "tests/support/actors.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using Kind = Logged::Kind;
using testing::ElementsAre;

struct Summaries : OnStage {
  using KindsAndSteps = std::vector<std::pair<Kind, std::int64_t>>;

  KindsAndSteps written() const {
    KindsAndSteps all;
    for (const Logged& entry : read_run(scratch.path())) all.emplace_back(entry.kind, entry.step);
    return all;
  }

  Scratch scratch;
  SummaryWriter logs{runtime, scratch.path()};
};

STAGE_TEST(Summaries, EveryKindReachesTheFileInOrder) {
  logs.mark_start(1);
  logs.scalar("s", 0.5, 2);
  logs.histogram("h", tensor({1, 2}), 3);
  logs.text("t", "hello", 4);
  logs.image("i", Tensor::full({u8, {2, 2}}, 9), 5);
  logs.graph(Graph().input("x", f32, {}).graph());
  logs.flush();
  EXPECT_EQ(written(), (KindsAndSteps{{Kind::version, 0},
                                      {Kind::start, 1},
                                      {Kind::scalar, 2},
                                      {Kind::histogram, 3},
                                      {Kind::text, 4},
                                      {Kind::image, 5},
                                      {Kind::graph, 0}}));
}

STAGE_TEST(Summaries, MarkdownAndBinsAreStoredAsTheyAreGiven) {
  logs.markdown("m", "# a\nb", 1);
  logs.binned_histogram("h", {1, 2, 3, 4, 6, {1.5, 2}, {2, 1}}, 2);
  EXPECT_FAILS(Errc::invalid_argument, "one limit for each count",
               logs.binned_histogram("h", {.limits = {1}}, 3));
  logs.flush();
  const std::vector<Logged> all = read_run(scratch.path());
  ASSERT_EQ(all.size(), 3);
  EXPECT_EQ(all[1].bytes, "# a\nb");
  EXPECT_THAT(all[2].numbers, ElementsAre(1, 2, 3, 4, 6));
  EXPECT_THAT(all[2].bucket_counts, ElementsAre(2, 1));
}

STAGE_TEST(Summaries, ATensorScalarIsOneFloatingPointNumber) {
  logs.tensor_scalar("s", scalar(0.5F), 1);
  logs.tensor_scalar("s", scalar(0.25), 2);
  EXPECT_FAILS(Errc::type_mismatch, "i32", logs.tensor_scalar("s", scalar(1), 3));
  EXPECT_FAILS(Errc::shape_mismatch, "[2]", logs.tensor_scalar("s", tensor({1.F, 2.F}), 3));
  logs.flush();
  EXPECT_THAT(read_logged_run(scratch.path()).scalars.at("s"),
              ElementsAre(testing::Pair(1, 0.5), testing::Pair(2, 0.25)));
}

TEST(TryScalar, LogsOnlyIfItSaysSo) {
  const Scratch scratch;
  const Runtime runtime;
  const SummaryWriter logs(runtime, scratch.path());
  while (!logs.try_scalar("s", 0.5, 1)) std::this_thread::yield();
  EXPECT_FALSE(logs.try_scalar("", 0.5, 2));
  logs.flush();
  runtime.stop();
  EXPECT_FALSE(logs.try_scalar("s", 0.5, 3));
  EXPECT_EQ(read_series(scratch.path(), "s"), (Series{{1, 0.5}}));
}

STAGE_TEST(Summaries, EveryAsynchronousCallReachesTheFileInOrder) {
  const Graph graph;
  const Value summary = summary::scalar(graph, "fetched", graph.constant(scalar(1.F)));
  logs.async_mark_start(1, stage.capture());
  logs.async_scalar("s", 0.5, 2, stage.capture());
  logs.async_histogram("h", tensor({1, 2}), 3, stage.capture());
  logs.async_text("t", "hello", 4, stage.capture());
  logs.async_image("i", Tensor::full({u8, {2, 2}}, 9), 5, stage.capture());
  logs.async_write(Session(runtime, graph).run({}, summary), 6, stage.capture());
  logs.async_graph(graph, stage.capture());
  logs.async_sync(stage.capture()).get();
  EXPECT_EQ(written(), (KindsAndSteps{{Kind::version, 0},
                                      {Kind::start, 1},
                                      {Kind::scalar, 2},
                                      {Kind::histogram, 3},
                                      {Kind::text, 4},
                                      {Kind::image, 5},
                                      {Kind::scalar, 6},
                                      {Kind::graph, 0}}));
}

STAGE_TEST(Summaries, AreWrittenWithinASecondWithoutAFlush) {
  logs.scalar("n", 7, 1);
  stage.advance(1s);
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 7}}));
}

STAGE_TEST(Summaries, AreWrittenWhenTheRuntimeGoes) {
  logs.async_scalar("n", 7, 1, [](std::exception_ptr /*error*/) {});
  stage.stop_runtime();
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 7}}));
}

LONG_STAGE_TEST(Summaries, AFlushWaitsForEventsThatTheBuffersHadNoRoomFor) {
  stage.faults().delay("(disk)", 1s);
  const std::string page(4 << 20, 'a');
  logs.text("t", page, 1);  // It is being written,
  logs.text("t", page, 2);  // and this fills the buffers.
  const Outcome held = logs.async_scalar("n", 7, 3, stage.capture());
  logs.flush();
  EXPECT_TRUE(held.succeeded());
  EXPECT_EQ(read_logged_run(scratch.path()).scalars["n"].size(), 1);
}

STAGE_TEST(Summaries, ABadEventFailsAlone) {
  logs.scalar("n", 1, 1);
  EXPECT_FAILS(Errc::invalid_argument, "tag", logs.scalar("", 2, 2));
  EXPECT_FAILS(Errc::invalid_argument, "null", logs.histogram("h", Tensor(), 2));
  logs.scalar("n", 3, 3);
  logs.flush();
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 1}, {3, 3}}));
}

STAGE_TEST(Summaries, ARunCannotLeaveItsDirectory) {
  for (const char* name : {"", "..", "a/../../b", "/tmp", "."}) {
    EXPECT_FAILS(Errc::invalid_argument, "cannot be a run", logs.run(name));
  }
}

STAGE_TEST(Summaries, AFlushReportsLossesOnceAndLaterEventsGetThrough) {
  const auto obstacle = scratch.write("blocked", "a file where the run's directory should be");
  const SummaryWriter blocked = logs.run("blocked");
  blocked.scalar("n", 1, 1);
  blocked.scalar("n", 2, 2);
  logs.scalar("n", 1, 1);
  EXPECT_FAILS(Errc::io, "2 events", logs.flush());
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 1}}));

  std::filesystem::remove(obstacle);
  blocked.scalar("n", 3, 3);
  logs.flush();
  EXPECT_EQ(read_series(scratch / "blocked", "n"), (Series{{3, 3}}));
}

STAGE_TEST(Summaries, OfAGraphAreOneValueForAllOrForAName) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 2});
  const Value none = graph.summaries();
  summary::scalar(graph.scope("train"), "loss", mean(x));
  summary::histogram(graph.scope("train"), "x", x);
  summary::image(graph, "training", x);
  const Session session(runtime, graph);
  const auto tags_of = [&](const Value& summaries, const std::string& run) {
    logs.run(run).mark_start(0);
    logs.run(run).write(session.run({{x, tensor({0.F, 1.F}, {1, 2})}}, summaries), 3);
    logs.flush();
    std::vector<std::string> tags;
    for (const Logged& entry : read_run(scratch / run)) {
      if (entry.step == 3) tags.push_back(entry.tag);
    }
    return tags;
  };
  EXPECT_THAT(tags_of(graph.summaries(), "all"), ElementsAre("train/loss", "train/x", "training"));
  EXPECT_EQ(read_series(scratch / "all", "train/loss"), (Series{{3, 0.5}}));
  EXPECT_THAT(tags_of(graph.summaries("train"), "named"), ElementsAre("train/loss", "train/x"));
  EXPECT_THAT(tags_of(graph.scope("train").summaries("x"), "one"), ElementsAre("train/x"));
  EXPECT_THAT(tags_of(none, "none"), ElementsAre());
}

STAGE_TEST(Summaries, MistakesAreNamedWhereTheyAreMade) {
  const Graph graph;
  const Value x = graph.input("x", f32, {3});
  summary::histogram(graph, "x", x);
  EXPECT_FAILS(Errc::already_exists, "\"x\"", summary::histogram(graph, "x", x));
  EXPECT_FAILS(Errc::shape_mismatch, "summary_test.cpp", summary::scalar(graph, "s", x));
  EXPECT_FAILS(Errc::shape_mismatch, "f32[3]", summary::image(graph, "i", x));
  EXPECT_FAILS(Errc::invalid_argument, "summar", logs.write(scalar(1.F), 0));
  EXPECT_FAILS(Errc::invalid_argument, "summar", logs.write(Tensor::full({u8, {64}}, 255), 0));
}

TEST(SummariesFromThreads, FourShareAGraphASessionAndAWriter) {
  const Scratch scratch;
  Runtime runtime({.threads = 2});
  const Graph graph;
  const Session session(runtime, graph);
  const SummaryWriter logs(runtime, scratch.path());
  const auto work = [&](const std::string& name) {
    const Graph own = graph.scope(name);
    const Variable x = own.variable("x", tensor({1.F, -2.F, 3.F}));
    const Variable y = own.variable("y", tensor({-1.F, 2.F, -3.F}));
    summary::scalar(own, "Dot_Product", sum(x * y));
    const Value merged = own.summaries();
    for (int step = 0; step < 10; ++step) {
      logs.write(session.run({}, merged), step);
      logs.flush();
    }
  };
  const std::vector<std::string> names{"w0", "w1", "w2", "w3"};
  std::vector<std::thread> threads;
  threads.reserve(names.size());
  for (const std::string& name : names) threads.emplace_back(work, name);
  for (std::thread& thread : threads) thread.join();

  Series wanted(10);
  for (int step = 0; step < 10; ++step) wanted[step] = {step, -14};
  for (const std::string& name : names)
    EXPECT_EQ(read_series(scratch.path(), name + "/Dot_Product"), wanted);
  EXPECT_EQ(of_kind(read_run(scratch.path()), Kind::scalar).size(), 40);
}

}  // namespace
}  // namespace troupe::test
