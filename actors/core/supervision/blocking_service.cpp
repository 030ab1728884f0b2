#include "actors/core/supervision/blocking_service.hpp"

namespace troupe::detail {

BlockingService::BlockingService(Place place, const char* kind, Role role, int lanes)
    : Service(std::move(place), kind, role) {
  for (int lane = lanes; lane-- > 0;) free_lanes_.push_back(lane);
}

void BlockingService::on(Request& message) {
  if (!stopped_) waiting_.push_back(std::move(message));
  advance();
}

void BlockingService::on(Done& message) {
  free_lanes_.push_back(message.lane);
  --busy_lanes_;
  advance();
}

void BlockingService::on(Withdraw& message) {
  std::erase_if(waiting_, [&](const Request& request) { return request.id == message.id; });
}

void BlockingService::on(Stop& message) {
  stopped_ = true;
  if (role() != Role::sink) waiting_.clear();
  stop_replies_.push_back(std::move(message.reply));
  advance();
}

void BlockingService::advance() {
  while (!free_lanes_.empty() && !waiting_.empty()) {
    const ActionPtr work = std::move(waiting_.front().work);
    waiting_.pop_front();
    const int lane = free_lanes_.back();
    try {
      start(lane, make_action([self = shared(*this), work, lane] {
              work->run();
              send(*self, Done{lane});
            }));
      free_lanes_.pop_back();
      ++busy_lanes_;
    } catch (...) {
      // The lane's thread could not start. Blocking this actor is better than losing the work.
      work->run();
    }
  }
  if (!stopped_ || is_busy()) return;
  retire();
  for (Reply<void>& reply : std::exchange(stop_replies_, {})) reply.succeed();
}

}  // namespace troupe::detail
