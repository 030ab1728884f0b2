#include <set>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

/// Adds, crashes and removes the actors of a tree at random, and runs a few steps between changes.
class RandomTree {
 public:
  explicit RandomTree(testkit::Stage& stage) : stage_(stage) {}

  void run() {
    const Runtime& runtime = stage_.runtime();
    if (below(2) == 0) {
      stage_.faults().crash("*", testkit::by_chance(0.1));
      stage_.faults().delay("*", 400ms, testkit::by_chance(0.03));
    }
    supervisors_.emplace_back(runtime, options());
    for (int move = 0; move < 60; ++move) {
      const std::exception_ptr refusal = thrown_by([&] { change_the_tree(); });
      EXPECT_TRUE(!refusal || is_error(refusal, Errc::closed) ||
                  is_error(refusal, Errc::already_exists));
      for (int steps = below(12); steps > 0; --steps) stage_.step();
      if (below(5) == 0) stage_.advance(below(30) * 100ms);
    }
    supervisors_[0].request_stop();
    stage_.advance(5min);
    EXPECT_EQ(runtime.snapshot().children.size(), 2) << to_string(runtime.snapshot());
    for (const Outcome<>& call : calls_) EXPECT_TRUE(call.is_done());
    EXPECT_THAT(running_, testing::IsEmpty());
    EXPECT_EQ(witness_.use_count(), 1);
  }

 private:
  int below(std::size_t count) { return stage_.choose(static_cast<int>(count)); }
  std::string name() { return std::to_string(below(4)); }
  Restart kind() { return static_cast<Restart>(below(3)); }

  SupervisorOptions options() {
    return {.strategy = static_cast<Strategy>(below(3)),
            .max_restarts = below(12),
            .stop_deadline = 1s,
            .name = name()};
  }

  void change_the_tree() {
    const Supervisor one = supervisors_[below(supervisors_.size())];
    switch (below(12)) {
      case 0:
      case 1: supervisors_.push_back(one.start_supervisor(options(), kind())); break;
      case 2: calls_.push_back(one.async_remove(name(), stage_.capture())); break;
      case 3: calls_.push_back(one.async_join(stage_.capture())); break;
      case 4:
        if (below(4) == 0) calls_.push_back(one.async_stop(stage_.capture()));
        break;
      case 5:
        queues_.emplace_back(one, QueueOptions{.capacity = 1, .name = name()});
        for (int i = 0; i < 2; ++i)
          calls_.push_back(queues_.back().async_push({}, stage_.capture()));
        break;
      default: one.start(name(), worker(), {.restart = kind()});
    }
  }

  WorkerBody worker() {
    return [this, id = ++workers_, witness = witness_](Worker self) -> Task<> {
      const bool is_stubborn = below(8) == 0;
      if (is_stubborn) {
        co_await asio::this_coro::reset_cancellation_state(asio::disable_cancellation());
        co_await self.async_sleep(1h);
      }
      EXPECT_TRUE(running_.insert(id).second) << self.path() << " has two lives at once";
      const std::shared_ptr<void> at_end(nullptr, [&](void*) { running_.erase(id); });
      co_await self.async_sleep(below(40) * 100ms);
      if (below(2) == 0) throw std::range_error("bad luck");
    };
  }

  testkit::Stage& stage_;
  std::shared_ptr<int> witness_ = std::make_shared<int>();
  std::vector<Supervisor> supervisors_;
  std::vector<Queue> queues_;
  std::vector<Outcome<>> calls_;
  std::set<int> running_;
  int workers_ = 0;
};

TEST(Soak, RandomTreesAnswerEveryCallAndLeaveNothingWhenTheTopStops) {
  testkit::for_each_schedule(600, [](testkit::Stage& stage) { RandomTree(stage).run(); });
}

}  // namespace
}  // namespace troupe::test
