#include <troupe/testkit.hpp>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

constexpr int workers = 4;
constexpr int steps_each = 10;

/// The runtime and its actors are made anew for each schedule, as in a user's test.
void four_workers_take_ten_steps(testkit::Stage& stage) {
  const Graph graph;
  const Value x = graph.input("x", f32, {3});
  const Variable total = graph.variable("total", scalar(0.F));
  const Value dot = sum(x * x);
  const std::vector<Value> fetches{dot, assign_add(total, dot)};
  const Session session(stage.runtime(), graph);
  const SummaryWriter logs(stage.runtime(), "logs");
  const Supervisor team(stage.runtime());
  for (int worker = 0; worker < workers; ++worker) {
    team.start(std::to_string(worker), [&](Worker self) -> Task<> {
      const Feeds feeds{{x, tensor({1.F, -2.F, 3.F})}};
      for (int step = 0; step < steps_each; ++step) {
        const std::vector<Tensor> results = co_await session.async_run(feeds, fetches);
        co_await logs.async_scalar(self.name(), results[0].item<float>(), step);
      }
    });
  }
  team.join();
  EXPECT_EQ(session.variables().read(total).item<float>(), 14 * workers * steps_each);
  EXPECT_THAT(testkit::read_logged_run(stage.disk(), "logs"),
              testkit::has_scalars("3", testing::SizeIs(steps_each)));
}

}  // namespace

Result explore_schedules(const Job& job) {
  const std::int64_t count = job.count(1000);
  std::int64_t stage_steps = 0;
  const auto body = [&](testkit::Stage& stage) {
    four_workers_take_ten_steps(stage);
    stage_steps = stage.steps();
  };
  std::vector<double> rates;
  for (int i = 0; i <= job.windows(); ++i) {
    const auto seed = static_cast<std::uint64_t>(count * ((job.trial * (job.windows() + 1)) + i));
    const Stopwatch::time_point start = Stopwatch::now();
    const testkit::Exploration found = testkit::explore(count, body, {.stage = {.seed = seed}});
    const std::chrono::duration<double> elapsed = Stopwatch::now() - start;
    if (found.failure) throw std::runtime_error(found.failure->message);
    if (i > 0) rates.push_back(static_cast<double>(count) / elapsed.count());
  }
  return {"schedules/s", rates, {{"steps", stage_steps}}};
}

}  // namespace troupe::bench
