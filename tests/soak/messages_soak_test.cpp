#include <numeric>
#include <set>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using namespace testkit;

const SupervisorOptions never_giving_up{.max_restarts = 10'000, .stop_deadline = 1h};

TEST(Soak, AQueueDeliversEachAcceptedRecordOnceAndNoOther) {
  for_each_schedule(500, [](Stage& stage) {
    const int capacity = 2 + stage.choose(3);
    const Queue queue(stage.runtime(),
                      {.capacity = capacity, .order = static_cast<QueueOrder>(stage.choose(3))});
    std::multiset<int> accepted;
    std::multiset<int> delivered;
    int offered = 0;
    const Supervisor team(stage.runtime(), never_giving_up);
    stage.faults().crash("team/*", by_chance(0.1));
    stage.faults().delay("*", 3ms, by_chance(0.1));

    const auto produce = [&](Worker /*self*/) -> Task<> {
      while (offered < 20) {
        std::vector<Record> records(1 + stage.choose(2));
        for (Record& record : records) record.push_back(scalar(++offered));
        try {
          co_await queue.within(stage.choose(4) * 2ms).async_push_many(records);
          for (const Record& record : records) accepted.insert(record[0].item<int>());
        } catch (const Error& error) {
          EXPECT_THAT(error.code(), testing::AnyOf(Errc::closed, Errc::deadline_exceeded));
        }
      }
    };
    const auto consume = [&](Worker /*self*/) -> Task<> {
      while (true) {
        try {
          const std::vector<Record> records =
              co_await queue.within(4ms).async_pop_up_to(1 + stage.choose(2));
          for (const Record& record : records) delivered.insert(record[0].item<int>());
        } catch (const Error& error) {
          if (error.code() != Errc::deadline_exceeded) co_return;
        }
      }
    };
    for (const std::string name : {"1", "2"}) {
      team.start("producer" + name, produce);
      team.start("consumer" + name, consume);
    }
    const Outcome taken = queue.async_pop(stage.capture());
    stage.yield();
    taken.cancel();
    stage.advance(stage.choose(40) * 1ms);
    queue.close();
    team.join();
    stage.run_until([&] { return taken.is_done(); });
    if (taken.succeeded()) delivered.insert(taken.get()[0].item<int>());
    EXPECT_EQ(delivered, accepted);
  });
}

struct Numbered {
  int sender = 0;
  int number = 0;
  Answer<int> answer;
};

TEST(Soak, AMailboxKeepsEachSendersMessagesInOrderThroughCrashes) {
  for_each_schedule(500, [](Stage& stage) {
    std::array<std::vector<int>, 3> received;
    std::array<int, 3> sent{};
    const Supervisor server(stage.runtime(), never_giving_up);
    const Address<Numbered> address =
        server.start<Numbered>("server",
                               [&](Worker /*self*/, Inbox<Numbered> inbox) -> Task<> {
                                 while (true) {
                                   const Numbered message = co_await inbox.async_receive();
                                   if (message.number >= 0)
                                     received.at(message.sender).push_back(message.number);
                                   message.answer.set_value(message.sender);
                                 }
                               },
                               {.mailbox_capacity = 1 + stage.choose(3)});
    const Supervisor clients(stage.runtime(), never_giving_up);
    stage.faults().crash("*", by_chance(0.1));
    stage.faults().delay("*", 3ms, by_chance(0.1));
    for (int sender = 0; sender < 3; ++sender) {
      clients.start(std::to_string(sender), [&, sender](Worker /*self*/) -> Task<> {
        while (sent.at(sender) < 5) {
          const Numbered message{sender, sent.at(sender)};
          co_await address.async_send(message);
          ++sent.at(sender);
          try {
            const Numbered question{sender, -1};
            const int echo = co_await address.async_ask(question, 2ms);
            EXPECT_EQ(echo, sender);
          } catch (const Error& error) {
            EXPECT_EQ(error.code(), Errc::deadline_exceeded);
          }
        }
      });
    }
    clients.join();
    EXPECT_EQ(address.ask(Numbered{7, -1}, 1h), 7);
    EXPECT_THAT(received, testing::Each(testing::ElementsAre(0, 1, 2, 3, 4)));
  });
}

TEST(Soak, AnInputStageGivesItsRowsInOrderOrElseAnError) {
  std::vector<int> rows(12);
  std::iota(rows.begin(), rows.end(), 0);
  const Pipeline pipeline =
      Pipeline::rows({tensor(rows, {12})}).map([](Record row) { return row; }).batch(2).repeat(2);
  for_each_schedule(300, [&](Stage& stage) {
    const InputStage input(stage.runtime(), "input", pipeline);
    stage.faults().crash("input*", by_chance(0.004));
    stage.faults().fail_allocation("input*", by_chance(0.02));
    stage.faults().delay("*", 3ms, by_chance(0.05));
    for (int start = 0; start < 2; ++start) {
      input.start(0);
      const int wanted = stage.choose(16);
      for (int batch = 0; batch < wanted; ++batch) {
        const bool pauses = stage.choose(4) == 0;
        if (pauses) input.pause();
        const Outcome popped = input.async_pop(stage.capture());
        stage.yield();
        if (pauses) input.start();
        stage.run_until([&] { return popped.is_done(); });
        if (popped.error()) {
          EXPECT_TRUE(is_injected(popped.error()) ||
                      (batch == 12 && popped.error_code() == Errc::closed))
              << "batch " << batch << ": " << is_error(popped.error(), Errc::failed).message();
          break;
        }
        ASSERT_THAT(popped.get()[0], tensor_eq(tensor({2 * batch % 12, (2 * batch % 12) + 1})));
      }
      if (stage.choose(2) == 0) input.stop();
    }
  });
}

}  // namespace
}  // namespace troupe::test
