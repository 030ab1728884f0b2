#include "actors/runtime/root.hpp"

namespace troupe::detail {

Root::Services& Root::list_of(const Service& service) {
  if (service.role() == Service::Role::supervisor) return supervisors_;
  return service.role() == Service::Role::server ? servers_ : sinks_;
}

void Root::dismiss(const std::shared_ptr<Service>& service) {
  service->stop(make_reply<void>(
      [self = shared(*this), service](auto&&...) { send(*self, Forget{service}); }));
}

void Root::on(Adopt& message) {
  Services& list = list_of(*message.service);
  places_[message.service.get()] = list.insert(list.begin(), message.service);
  if (&list == &sinks_ ? stopping_sinks_ : stopping_) dismiss(message.service);
}

void Root::on(Forget& message) {
  if (const auto place = places_.extract(message.service.get()))
    list_of(*message.service).erase(place.mapped());
  if (stopping_) continue_stopping();
}

void Root::on(DrainSinks& message) {
  // The last sink to answer drops the last copy.
  const std::shared_ptr<Reply<void>> all(
      new Reply<void>(std::move(message.reply)),
      [](Reply<void>* reply) { std::unique_ptr<Reply<void>>(reply)->succeed(); });
  for (const auto& sink : sinks_) sink->drain(make_reply<void>([all](auto&&...) {}));
}

void Root::on(Stop& message) {
  stop_replies_.push_back(std::move(message.reply));
  if (!std::exchange(stopping_, true)) {
    // Servers do not wait for the supervisors: a worker that shields an await from cancellation
    // is released only when the queue or the session that it waits for stops.
    for (const auto& service : supervisors_) dismiss(service);
    for (const auto& service : servers_) dismiss(service);
  }
  continue_stopping();
}

void Root::continue_stopping() {
  if (!supervisors_.empty() || !servers_.empty()) return;
  if (!std::exchange(stopping_sinks_, true)) {
    for (const auto& sink : sinks_) dismiss(sink);
  }
  if (!sinks_.empty()) return;
  for (Reply<void>& reply : std::exchange(stop_replies_, {})) reply.succeed();
}

}  // namespace troupe::detail
