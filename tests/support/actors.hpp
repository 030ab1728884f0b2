#pragma once

#include <gmock/gmock.h>

#include <array>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/use_future.hpp>
#include <memory>
#include <string>
#include <vector>

#include <troupe/troupe.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/manual_host.hpp"
#include "tests/support/ops.hpp"
#include "tests/support/tensors.hpp"

// What tests of actors share.
namespace troupe::test {

namespace asio = boost::asio;
using namespace std::chrono_literals;

/// Records how one operation on a `ManualHost` ends, and can cancel it.
template <class T = std::monostate>
class Call {
 public:
  auto token() {
    return asio::bind_cancellation_slot(
        state_->signal.slot(), [state = state_](std::exception_ptr error, T value = {}) {
          EXPECT_FALSE(std::exchange(state->done, true)) << "it completed twice";
          state->error = std::move(error);
          state->value = std::move(value);
        });
  }

  void cancel() { state_->signal.emit(asio::cancellation_type::terminal); }
  bool is_done() const { return state_->done; }
  bool succeeded() const { return state_->done && !state_->error; }
  const std::exception_ptr& error() const { return state_->error; }
  const T& value() const { return state_->value; }

 private:
  struct State {
    asio::cancellation_signal signal;
    bool done = false;
    std::exception_ptr error;
    T value{};
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// The `TreeEvent`s that it is told of, as "restarted team/w".
class EventLog {
 public:
  TreeEventHandler handler() {
    return [this](const TreeEvent& event) {
      constexpr std::array kinds{"restarted ", "failed ", "escalated ", "overdue ", "sink_failed "};
      lines.push_back(kinds.at(static_cast<std::size_t>(event.kind)) + event.path);
      errors.push_back(event.error);
    };
  }

  std::vector<std::string> lines;
  std::vector<std::exception_ptr> errors;
};

/// A fixture with a runtime in virtual time.
class InVirtualTime : public testing::Test {
 protected:
  // The runtime goes before a fixture's members, which its actors may use. They send as they go.
  void TearDown() override { destroy_runtime(); }
  ~InVirtualTime() override { host->run_until_idle(); }
  void destroy_runtime() { owned_.reset(); }

 public:
  std::shared_ptr<ManualHost> host = std::make_shared<ManualHost>();
  EventLog events;

 private:
  // NOLINTNEXTLINE(modernize-make-unique): a runtime cannot be moved.
  std::unique_ptr<Runtime> owned_{
      new Runtime(detail::RuntimeAccess::hosted(host, host, {.on_event = events.handler()}))};

 public:
  Runtime& runtime = *owned_;
};

}  // namespace troupe::test
