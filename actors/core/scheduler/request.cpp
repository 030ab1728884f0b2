#include <troupe/request.hpp>

#include <array>

#include "engine/tensor/fail.hpp"

namespace troupe {
namespace detail {
namespace {

// Its address tells a request's waiter from others, at no cost to the ordinary blocking calls.
constexpr auto request_operation = std::to_array("request");

}  // namespace

RequestState::RequestState(std::shared_ptr<Endpoint> endpoint)
    : Waiter(request_operation.data()), target_(std::move(endpoint)) {}

RequestState::Time RequestState::deadline_of(const Waiter& waiter) noexcept {
  if (waiter.operation != request_operation.data()) return Time::max();
  return static_cast<const RequestState&>(waiter).deadline_;
}

void RequestState::begin() noexcept {
  if (id_) return;
  self_ = weak_from_this().lock();
  send(id_.emplace(target_->open_request()));
}

bool RequestState::wait_for(std::chrono::nanoseconds duration) {
  target_->process().require_own();
  if (is_done()) return true;
  const Time now = std::chrono::steady_clock::now();
  deadline_ = duration < Time::max() - now ? now + duration : Time::max();
  target_->wait(*this);
  return is_done();
}

bool RequestState::start(std::function<void()> on_done) {
  target_->process().require_own();
  on_done_ = std::move(on_done);
  begin();
  return has_met_.exchange(true);
}

void RequestState::cancel() noexcept {
  if (id_ && !is_done() && !target_->process().is_inherited()) target_->withdraw(*id_);
}

void RequestState::require_success() const {
  if (!is_done()) fail(Errc::invalid_argument, "the request is not done yet");
  if (error_) std::rethrow_exception(error_);
}

void RequestState::finish(std::exception_ptr error) noexcept {
  const std::shared_ptr<RequestState> self = std::move(self_);
  target_->close_request();
  if (error) target_->note_heard(error);
  error_ = std::move(error);
  wake();
  if (has_met_.exchange(true)) on_done_();
}

}  // namespace detail

RequestBase::~RequestBase() {
  if (!state_) return;
  if (state_->target().process().is_inherited()) {
    detail::abandon(std::move(state_));
  } else {
    cancel();
  }
}

}  // namespace troupe
