#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <deque>
#include <memory>
#include <string>
#include <variant>

#include <troupe/supervisor.hpp>
#include <troupe/testkit/stage.hpp>

namespace troupe::detail {

/// Fails the test with `message` and the stage's last steps.
void fail_test(testkit::Stage& stage, const std::string& message);
/// Like `fail_test`, but also lists which actors wait for which, and then throws to end the test.
[[noreturn]] void abandon_test(testkit::Stage& stage, const std::string& message);

}  // namespace troupe::detail

namespace troupe::testkit {

/// A fake worker with a mailbox, like Akka's `TestProbe`. Give its address to the code under test.
/// Then use `expect` to receive what that code sends, and answer any requests yourself. A message
/// that is left in the probe when it is destroyed fails the test.
template <std::default_initializable Message>
class Probe {
 public:
  /// The probe's path in the supervision tree is `<name>/probe`.
  explicit Probe(Stage& stage, const std::string& name = "peer")
      : stage_(stage),
        supervisor_(stage.runtime(), {.name = name}),
        address_(supervisor_.start<Message>(
            "probe", [this](Worker, Inbox<Message> inbox) { return listen(inbox); })) {}
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() {
    if (!messages_.empty() && std::uncaught_exceptions() == 0)
      detail::fail_test(stage_, got_unexpected());
  }

  const Address<Message>& address() const noexcept { return address_; }

  /// Runs the stage until a message arrives, and returns it. The test fails and ends if no message
  /// arrives within `timeout` of virtual time, or if the message does not match.
  Message expect(const testing::Matcher<const Message&>& matcher = testing::_,
                 std::chrono::nanoseconds timeout = std::chrono::hours(1)) {
    if (!stage_.run_until([this] { return !messages_.empty(); }, timeout))
      detail::abandon_test(stage_, subject() + " got no message in time.");
    if (testing::StringMatchResultListener why; !matcher.MatchAndExplain(messages_.front(), &why)) {
      detail::abandon_test(stage_, got_unexpected() + " It expected one that " +
                                       testing::DescribeMatcher<const Message&>(matcher) + ". " +
                                       why.str());
    }
    Message message = std::move(messages_.front());
    messages_.pop_front();
    return message;
  }

  /// Like `expect` above, for a `Message` that is a variant. The message must hold `Alternative`.
  template <class Alternative>
  Alternative expect(const testing::Matcher<const Alternative&>& matcher = testing::_,
                     std::chrono::nanoseconds timeout = std::chrono::hours(1)) {
    return std::get<Alternative>(expect(testing::VariantWith<Alternative>(matcher), timeout));
  }

  /// Runs the stage for `duration`. The test fails and ends if the probe has or receives a message.
  void expect_none(std::chrono::nanoseconds duration) {
    if (stage_.run_until([this] { return !messages_.empty(); }, duration))
      detail::abandon_test(stage_, got_unexpected());
  }

 private:
  Task<> listen(Inbox<Message> inbox) {
    while (true) {
      Message message = co_await inbox.async_receive();
      messages_.push_back(std::move(message));
    }
  }

  std::string subject() const { return "The probe \"" + supervisor_.path() + '"'; }
  std::string got_unexpected() const {
    return subject() + " got the unexpected message " + testing::PrintToString(messages_.front()) +
           '.';
  }

  Stage& stage_;
  std::deque<Message> messages_;
  Supervisor supervisor_;
  Address<Message> address_;
};

}  // namespace troupe::testkit
