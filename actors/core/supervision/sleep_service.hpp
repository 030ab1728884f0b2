#pragma once

#include <chrono>
#include <unordered_map>

#include "actors/core/supervision/service.hpp"

namespace troupe::detail {

/// Serves `async_sleep`. It is a service so that stopping the runtime cancels every sleep.
class SleepService final : public Service {
 public:
  explicit SleepService(Place place) : Service(std::move(place), "clock", Role::server) {}

  struct Sleep {
    Clock::Time until;
    Reply<void> reply;
  };
  struct Wake {
    RequestId id;
  };

  void on(Sleep& message);
  void on(Wake& message);
  void on(Withdraw& message);
  void on(Stop& message);

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

 private:
  struct Sleeper {
    Clock::Timer timer;
    Reply<void> reply;
  };

  std::unordered_map<RequestId, Sleeper> sleepers_;

  bool stopped_ = false;
};

}  // namespace troupe::detail
