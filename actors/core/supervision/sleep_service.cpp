#include "actors/core/supervision/sleep_service.hpp"

#include <troupe/detail/sleep.hpp>

namespace troupe::detail {

void SleepService::on(Sleep& message) {
  if (stopped_) return;
  const RequestId id = message.reply.id();
  sleepers_.emplace(id, Sleeper{send_at(*this, message.until, Wake{id}), std::move(message.reply)});
}

void SleepService::on(Wake& message) {
  if (auto sleeper = sleepers_.extract(message.id)) sleeper.mapped().reply.succeed();
}

void SleepService::on(Withdraw& message) {
  if (const auto sleeper = sleepers_.extract(message.id))
    clock().cancel_timer(sleeper.mapped().timer);
}

void SleepService::on(Stop& message) {
  stopped_ = true;
  for (const auto& [id, sleeper] : sleepers_) clock().cancel_timer(sleeper.timer);
  sleepers_.clear();
  message.reply.succeed();
}

void start_sleep(Endpoint& sleep_service, std::chrono::nanoseconds duration, Reply<void>& reply) {
  auto& actor = static_cast<SleepService&>(sleep_service);
  send(actor, SleepService::Sleep{actor.clock().after(duration), std::move(reply)});
}

}  // namespace troupe::detail
