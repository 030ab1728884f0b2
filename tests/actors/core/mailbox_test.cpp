#include <variant>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

struct Add {
  std::unique_ptr<int> amount;  // Messages need not be copyable.
};
struct Total {
  Answer<int> answer;
};
struct Nap {};
struct Crash {
  Answer<> answer;
};
using Message = std::variant<Add, Total, Nap, Crash>;

Add add(int amount) { return {std::make_unique<int>(amount)}; }

Task<> count(Worker self, Inbox<Message> inbox) {
  int total = 0;
  while (true) {
    const Message message = co_await inbox.async_receive();
    if (const auto* one = std::get_if<Add>(&message)) total += *one->amount;
    if (const auto* asked = std::get_if<Total>(&message)) asked->answer.set_value(total);
    if (std::holds_alternative<Nap>(message)) co_await self.async_sleep(1min);
    if (std::holds_alternative<Crash>(message)) throw std::range_error("as asked");
  }
}

struct Mailboxes : OnStage {
  Supervisor team{runtime, {.max_restarts = 1}};
  Address<Message> counter = team.start<Message>("counter", count, {.mailbox_capacity = 2});
};

STAGE_TEST(Mailboxes, AFullMailboxMakesSendersWaitTheirTurn) {
  counter.send(Nap{});
  const auto sends =
      several(5, [&](int i) { return counter.async_send(add(1 << i), stage.capture()); });
  sends[3].cancel();
  stage.run_until_idle();
  EXPECT_TRUE(sends[1].succeeded());
  EXPECT_FALSE(sends[2].is_done());
  EXPECT_EQ(runtime.snapshot().find("team/counter")->mailbox, 2);

  EXPECT_EQ(counter.ask(Total{}, 1h), 1 + 2 + 4 + 16);
  EXPECT_FAILS(Errc::invalid_argument, "at least 1",
               team.start<Message>("none", count, {.mailbox_capacity = -1}));
  stage.run_until_idle();
  EXPECT_TRUE(is_error(sends[3].error(), Errc::cancelled));
  EXPECT_TRUE(sends[4].succeeded());
}

STAGE_TEST(Mailboxes, AnAskPastItsDeadlineIsTakenBack) {
  counter.send(Nap{});
  EXPECT_FAILS(Errc::deadline_exceeded, "\"team/counter\"", counter.ask(Crash{}, 10ms));
  EXPECT_EQ(stage.elapsed(), 10ms);
  EXPECT_EQ(counter.ask(Total{}, 1h), 0);
  EXPECT_EQ(team.restarts(), 0);
}

STAGE_TEST(Mailboxes, ACrashFailsItsOwnAskAtOnceAndLaterMessagesOutlastIt) {
  counter.send(add(1));
  const Outcome crash = counter.async_ask(Crash{}, 1h, stage.capture());
  counter.send(add(5));
  stage.run_until_idle();
  EXPECT_TRUE(is_error(crash.error(), Errc::cancelled, "without answering"));
  EXPECT_EQ(counter.ask(Total{}, 1h), 5);
}

STAGE_TEST(Mailboxes, CallersLearnWhyAWorkerHasEndedForGood) {
  counter.send(Crash{});
  counter.send(Crash{});
  EXPECT_FAILS(Errc::failed, "worker \"team/counter\": as asked", counter.ask(Total{}, 1h));

  const Supervisor other(runtime, {.name = "other"});
  const auto finished = other.start<int>("finished", [](auto, auto) -> Task<> { co_return; });
  const auto stopped = other.start<Message>("stopped", count);
  other.remove("stopped");
  stage.run_until_idle();
  EXPECT_FAILS(Errc::closed, "\"other/finished\" has ended", finished.send(1));
  EXPECT_FAILS(Errc::cancelled, "\"other/stopped\" has ended", stopped.send(Nap{}));
}

STAGE_TEST(Mailboxes, AnAnswerCanComeLaterAndTheFirstCounts) {
  std::vector<Answer<int>> kept;
  const auto keeper = team.start<Total>("keeper", [&](Worker, Inbox<Total> inbox) -> Task<> {
    while (true) {
      const Total asked = co_await inbox.async_receive();
      kept.push_back(asked.answer);
    }
  });
  const auto asks = several(2, [&](int) { return keeper.async_ask(Total{}, 1h, stage.capture()); });
  stage.run_until_idle();
  kept.at(1).set_value(7);
  kept.at(1).set_value(8);
  kept.at(0).set_error(std::make_exception_ptr(Error(Errc::not_found, "no total")));
  stage.advance(2h);
  EXPECT_EQ(asks[1].get(), 7);
  EXPECT_TRUE(is_error(asks[0].error(), Errc::not_found, "no total"));
}

TEST(MailboxesUnderLoad, LoseNothing) {
  Runtime runtime({.threads = 3});
  const Supervisor server(runtime);
  const Address<Message> counter = server.start<Message>("counter", count, {.mailbox_capacity = 3});
  const Supervisor clients(runtime, {.max_restarts = 0});
  for (int client = 0; client < 4; ++client) {
    clients.start(std::to_string(client), [&](Worker /*self*/) -> Task<> {
      for (int i = 1; i <= 500; ++i) {
        co_await counter.async_send(add(1));
        const int total = co_await counter.async_ask(Total(), 1h);
        EXPECT_GE(total, i);
      }
    });
  }
  clients.join();
  EXPECT_EQ(counter.ask(Total{}, 1h), 2000);
}

}  // namespace
}  // namespace troupe::test
