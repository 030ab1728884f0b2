#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <stop_token>

#include <troupe/op.hpp>

#include <troupe/detail/reply.hpp>

namespace troupe::detail {

/// Receives the answer of an asynchronous op, and passes it to `deliver`, which must not throw.
///
/// The op may hold this object for longer than its run lasts, so `deliver` is called exactly once,
/// for whichever comes first: the op's answer, a stop request on `token`, or the destruction of
/// this object. The last two deliver an error.
class AsyncAnswer final : public AsyncOutcome {
 public:
  using Deliver = std::function<void(std::exception_ptr, Tensor)>;

  AsyncAnswer(std::stop_token token, Deliver deliver)
      : deliver_(std::move(deliver)), token_(std::move(token)) {
    on_stop_.emplace(token_, OnStop{this});
  }
  AsyncAnswer(const AsyncAnswer&) = delete;
  AsyncAnswer& operator=(const AsyncAnswer&) = delete;
  ~AsyncAnswer() override {
    if (settled_) return;
    const auto dropped = [] {
      return Error(Errc::failed, "it dropped its result without answering");
    };
    settle(emergency::error_from(dropped), {});
  }

  std::stop_token stop_token() const noexcept override { return token_; }

  void settle(std::exception_ptr error, Tensor value) noexcept override {
    if (!settled_.exchange(true))
      std::exchange(deliver_, nullptr)(std::move(error), std::move(value));
  }

 private:
  struct OnStop {
    void operator()() const noexcept { answer->settle(cancelled_error(), {}); }
    AsyncAnswer* answer;
  };

  Deliver deliver_;
  std::atomic<bool> settled_ = false;
  std::stop_token token_;
  std::optional<std::stop_callback<OnStop>> on_stop_;
};

}  // namespace troupe::detail
