#include <boost/asio/io_context.hpp>

#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

struct Requests : OnStage {};

STAGE_TEST(Requests, StartOnlyWhenTheyAreWaitedFor) {
  const Queue queue(runtime, {.capacity = 2});
  std::ignore = queue.async_push({scalar(1)}, use_request);
  Request<void> push = queue.async_push({scalar(2)}, use_request);
  EXPECT_FAILS(Errc::invalid_argument, "not done", push.get());
  EXPECT_TRUE(push.wait_for(std::chrono::hours(1)));
  push.get();
  EXPECT_EQ(queue.pop().at(0).item<int>(), 2);
}

STAGE_TEST(Requests, NotifyOnceUnlessTheyAreDoneAtOnce) {
  const Queue queue(runtime, {.capacity = 1});
  queue.push({scalar(7)});
  Request<Record> pop = queue.async_pop(use_request);
  int notices = 0;
  const bool was_done = pop.start([&] { ++notices; });
  stage.run_until_idle();
  EXPECT_EQ(notices, was_done ? 0 : 1);
  EXPECT_EQ(pop.get().at(0).item<int>(), 7);
}

STAGE_TEST(Requests, AreCancelledByBeingDropped) {
  const Queue queue(runtime, {.capacity = 1});
  int notices = 0;
  EXPECT_FALSE(queue.async_pop(use_request).start([&] { ++notices; }));
  stage.run_until_idle();
  EXPECT_EQ(notices, 1);
  queue.push({scalar(7)});
  EXPECT_EQ(queue.pop().at(0).item<int>(), 7);
}

TEST(RequestsInRealTime, ReturnFromAnEndlessRunThatTheirOwnThreadComputes) {
  boost::asio::io_context never_run;
  const Runtime pooled({.threads = 1});
  const Runtime guest({.executor = never_run.get_executor()});
  for (const Runtime* runtime : {&pooled, &guest}) {
    const Predictor endless(*runtime, onnx_case("endless"));
    Request<NamedTensors> run =
        endless.async_run({{"x", scalar(1.F)}, {"go", scalar(true)}}, use_request);
    for (int i = 0; i < 3; ++i) EXPECT_FALSE(run.wait_for(std::chrono::milliseconds(1)));
    run.cancel();
    EXPECT_TRUE(run.wait_for(std::chrono::nanoseconds::max()));
    EXPECT_FAILS(Errc::cancelled, "", run.get());
  }
}

}  // namespace
}  // namespace troupe::test
