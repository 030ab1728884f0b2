#pragma once

#include <gmock/gmock.h>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/use_future.hpp>
#include <memory>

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

/// A fixture with a runtime in virtual time.
class InVirtualTime : public testing::Test {
 protected:
  void TearDown() override {
    destroy_runtime();
    host->run_until_idle();
  }
  void destroy_runtime() { owned_.reset(); }

 public:
  std::shared_ptr<ManualHost> host = std::make_shared<ManualHost>();

 private:
  // NOLINTNEXTLINE(modernize-make-unique): a runtime cannot be moved.
  std::unique_ptr<Runtime> owned_{new Runtime(detail::RuntimeAccess::hosted(host, host))};

 public:
  Runtime& runtime = *owned_;
};

}  // namespace troupe::test
