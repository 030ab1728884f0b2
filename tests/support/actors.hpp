#pragma once

#include <gmock/gmock.h>

#include <array>
#include <boost/asio/use_future.hpp>
#include <memory>
#include <string>
#include <vector>

#include <troupe/testkit.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/ops.hpp"
#include "tests/support/tensors.hpp"

// What tests of actors share.
namespace troupe::test {

namespace asio = boost::asio;
using namespace std::chrono_literals;

using testkit::Outcome;

inline bool is_injected(const std::exception_ptr& error) {
  return Error::blame({}, error).message().find("an injected") != std::string::npos;
}

/// The results of `call(0)` to `call(count - 1)`.
template <class Call>
auto several(int count, Call call) {
  std::vector<decltype(call(0))> results;
  results.reserve(count);
  for (int i = 0; i < count; ++i) results.push_back(call(i));
  return results;
}

/// Runs `body` under one schedule, and returns the test kit's failure message, or "it passed".
inline std::string failure_of(const testkit::StageBody& body,
                              const testkit::StageOptions& options = {}) {
  const testkit::Exploration result = testkit::explore(1, body, {.stage = options});
  return result.failure ? result.failure->message : "it passed";
}

/// Records each `TreeEvent` that its handler gets, as a line such as "restarted team/w".
class EventLog {
 public:
  TreeEventHandler handler() {
    return [this](const TreeEvent& event) {
      constexpr std::array kinds{"restarted ",   "failed ",      "escalated ",    "overdue ",
                                 "sink_failed ", "job_stopped ", "device_failed "};
      lines.push_back(kinds.at(static_cast<std::size_t>(event.kind)) + event.path);
      errors.push_back(event.error);
    };
  }

  std::vector<std::string> lines;
  std::vector<std::exception_ptr> errors;
};

/// The base of a `STAGE_TEST`'s fixture, which is made anew for each schedule. Its stage uses the
/// real disk.
struct OnStage {
  testkit::Stage& stage;
  EventLog& events;
  Runtime& runtime = stage.runtime();
};

#ifdef TROUPE_SANITIZED
inline constexpr std::int64_t many_schedules = 8;
#else
inline constexpr std::int64_t many_schedules = 30;
#endif

/// Calls `test(base)` under each of `count` schedules.
inline void on_stages(std::int64_t count, const std::function<void(const OnStage&)>& test,
                      std::source_location where) {
  EventLog events;
  const auto body = [&](testkit::Stage& stage) {
    events = {};
    test({stage, events});
  };
  testkit::for_each_schedule(
      count, body, {.stage = {.runtime = {.on_event = events.handler()}, .real_files = true}},
      where);
}

template <class Test, class... Parameter>
void run_on_stages(std::int64_t count, std::source_location where, const Parameter&... parameter) {
  const auto run = [&](const OnStage& base) {
    Test test{base, parameter...};
    const std::shared_ptr<void> before_the_members(nullptr,
                                                   [&](void*) { base.stage.stop_runtime(); });
    test.run();
  };
  on_stages(count, run, where);
}

}  // namespace troupe::test

// NOLINTBEGIN(bugprone-macro-parentheses): they are names.
#define TROUPE_STAGE_TEST(declare, Suite, Fixture, Name, count, ...)                               \
  struct Suite##Name : Fixture {                                                                   \
    void run();                                                                                    \
  };                                                                                               \
  declare(Suite, Name) {                                                                           \
    run_on_stages<Suite##Name>(count, std::source_location::current() __VA_OPT__(, ) __VA_ARGS__); \
  }                                                                                                \
  void Suite##Name::run()
// NOLINTEND(bugprone-macro-parentheses)

#ifdef TROUPE_THREAD_SANITIZED
// A stage has one thread, so ThreadSanitizer's build neither runs these tests nor makes code for
// them.
#define STAGE_TEST(Fixture, Name)  \
  struct Fixture##Name : Fixture { \
    [[maybe_unused]] void run();   \
  };                               \
  inline void Fixture##Name::run()
#define LONG_STAGE_TEST STAGE_TEST
#else
/// Like `TEST_F`, for a fixture that derives from `OnStage`. A `STAGE_TEST` runs under
/// `many_schedules` schedules, and a `LONG_STAGE_TEST` under two.
#define STAGE_TEST(Fixture, Name) TROUPE_STAGE_TEST(TEST, Fixture, Fixture, Name, many_schedules)
#define LONG_STAGE_TEST(Fixture, Name) TROUPE_STAGE_TEST(TEST, Fixture, Fixture, Name, 2)
#endif
/// Like `TEST_P`, under six schedules. The parameter initialises the first member of `Fixture`.
#define STAGE_TEST_P(Suite, Fixture, Name) \
  TROUPE_STAGE_TEST(TEST_P, Suite, Fixture, Name, 6, GetParam())
