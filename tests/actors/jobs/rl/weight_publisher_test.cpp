#include <troupe/rl.hpp>

#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

using Publishers = OnStage;

STAGE_TEST(Publishers, AStalledReaderSkipsToTheNewestAndNeverSeesAMixture) {
  const Graph graph;
  const std::vector<Variable> variables{graph.variable("a", tensor({0.F, 0.F})),
                                        graph.variable("b", scalar(0.F))};
  const Value step = assign({{variables[0], variables[0] + 1}, {variables[1], variables[1] + 1}});
  const Session session(runtime, graph);
  const rl::WeightPublisher publisher(runtime);
  std::map<std::string, std::vector<std::int64_t>> seen;
  const Supervisor team(runtime);
  const testkit::Fault stall = stage.faults().stall("team/stalled");
  for (const char* name : {"stalled", "running"}) {
    team.start(name, [&](Worker self) -> Task<> {
      for (std::optional<std::int64_t> last;;) {
        const rl::Weights weights = co_await publisher.async_latest(last);
        seen[self.name()].push_back(*(last = weights.version));
        const Feeds feeds = weights.feeds(variables);
        const Tensor both = co_await session.async_run(feeds, variables[0] + variables[1]);
        EXPECT_THAT(as_doubles(both), testing::Each(2 * weights.version));
      }
    });
  }
  std::map<std::int64_t, rl::Weights> published;
  for (std::int64_t version = 1; version <= 10; ++version) {
    session.run({}, step);
    publisher.publish(published[version] = {version, session.variables().snapshot(variables)});
  }
  stage.run_until_idle();
  stall.lift();
  stage.run_until_idle();
  publisher.async_publish(published[7], stage.capture()).get();
  stage.run_until_idle();
  EXPECT_THAT(seen["stalled"], ElementsAre(10, 7));
  EXPECT_EQ(seen["running"].back(), 7);
  EXPECT_EQ(publisher.latest().tensors.at("a").bytes().data(),
            published[7].tensors.at("a").bytes().data());
}

STAGE_TEST(Publishers, AWaitEndsWithACancelOrAStop) {
  const rl::WeightPublisher publisher(runtime);
  const auto waits = several(2, [&](int) { return publisher.async_latest({}, stage.capture()); });
  waits[0].cancel();
  stage.run_until_idle();
  EXPECT_EQ(waits[0].error_code(), Errc::cancelled);
  EXPECT_FALSE(waits[1].is_done());
  stage.stop_runtime();
  EXPECT_EQ(waits[1].error_code(), Errc::cancelled);
  EXPECT_FAILS(Errc::not_found, "has no \"w\"",
               rl::Weights().feeds({Graph().variable("w", scalar(0))}));
}

struct RemotePublishers : OnStage {
  StagedJob job{stage, 3};
};

STAGE_TEST(RemotePublishers, EachVersionOfTheWeightsTravelsOnceToARank) {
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

}  // namespace
}  // namespace troupe::test
