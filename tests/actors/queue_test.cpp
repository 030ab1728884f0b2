#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

class Queues : public InVirtualTime {
 protected:
  int pop() const { return queue.pop().at(0).item<int>(); }

  Queue queue{runtime, {.capacity = 2}};
};

TEST_F(Queues, AFullQueueMakesAProducerWaitItsTurn) {
  std::vector<Call<>> pushes(4);
  for (int i = 0; i < 4; ++i) queue.async_push({scalar(i)}, pushes[i].token());
  host->run_until_idle();
  EXPECT_TRUE(pushes[1].succeeded());
  EXPECT_FALSE(pushes[2].is_done());
  EXPECT_EQ(pop(), 0);
  EXPECT_TRUE(pushes[2].succeeded());
  EXPECT_FALSE(pushes[3].is_done());
  for (int i = 1; i < 4; ++i) EXPECT_EQ(pop(), i);
}

TEST_F(Queues, AClosedQueueDrainsAndThenEnds) {
  queue.push({scalar(1)});
  queue.close();
  EXPECT_FAILS(Errc::closed, "", queue.push({scalar(2)}));
  EXPECT_EQ(pop(), 1);
  EXPECT_FAILS(Errc::closed, "", pop());
}

TEST_F(Queues, ClosingWithAnErrorGivesItToAWaitingConsumer) {
  Call<Record> waiting;
  queue.async_pop(waiting.token());
  queue.close(std::make_exception_ptr(Error(Errc::not_found, "rows.idx")));
  queue.close();
  host->run_until_idle();
  EXPECT_TRUE(is_error(waiting.error(), Errc::not_found, "rows.idx"));
}

TEST_F(Queues, ACancelledCallMovesNothing) {
  Call<Record> taking;
  queue.async_pop(taking.token());
  taking.cancel();
  queue.push({scalar(1)});
  queue.push({scalar(2)});
  Call<> giving;
  queue.async_push({scalar(3)}, giving.token());
  giving.cancel();
  EXPECT_EQ(pop(), 1);
  queue.push({scalar(4)});
  EXPECT_EQ(pop(), 2);
  EXPECT_EQ(pop(), 4);
  EXPECT_TRUE(is_error(taking.error(), Errc::cancelled));
  EXPECT_TRUE(is_error(giving.error(), Errc::cancelled));
}

TEST_F(Queues, ACallerThatNeverWaitsIsRefusedInTheEnd) {
  for (int i = 0; i < detail::Endpoint::max_unanswered; ++i) queue.async_pop([](auto&&...) {});
  Call<Record> one_more;
  queue.async_pop(one_more.token());
  host->run_until_idle();
  EXPECT_TRUE(is_error(one_more.error(), Errc::overloaded));
}

TEST(QueuesUnderLoad, DeliverEveryRecordOnce) {
  constexpr int each = 2000;
  Runtime runtime({.threads = 3});
  const Queue queue(runtime, {.capacity = 4});
  std::vector<std::atomic<int>> seen(3 * std::size_t{each});
  const Supervisor team(runtime, {.max_restarts = 0});
  for (int worker = 0; worker < 3; ++worker) {
    team.start("producer" + std::to_string(worker), [&, worker](Worker /*self*/) -> Task<> {
      for (int i = 0; i < each; ++i)
        co_await queue.async_push(Record(1, scalar((worker * each) + i)));
    });
    team.start("consumer" + std::to_string(worker), [&](Worker /*self*/) -> Task<> {
      for (int i = 0; i < each; ++i) {
        const Record record = co_await queue.async_pop();
        ++seen[record[0].item<int>()];
      }
    });
  }
  team.join();
  EXPECT_EQ(std::count(seen.begin(), seen.end(), 1), seen.size());
}

}  // namespace
}  // namespace troupe::test
