#include <troupe/caf.hpp>

#include "actors/core/supervision/service.hpp"
#include "actors/runtime/runtime_state.hpp"

namespace troupe {
namespace {

using namespace detail;

/// Represents users' own CAF actors in the supervision tree, so that they stop with the runtime.
class UserCafActors final : public Service {
 public:
  explicit UserCafActors(Place place) : Service(std::move(place), "caf", Role::server) {
    host()->system.enable_user_actors(host());
  }

  void stop(Reply<void> reply) override { host()->system.stop_user_actors(std::move(reply)); }
};

}  // namespace

caf::actor_system& actor_system(const Runtime& runtime) {
  RuntimeState& state = RuntimeState::of(runtime);
  std::call_once(state.caf_opened, [&] { make_service<UserCafActors>(Place(state.root, "caf")); });
  return state.host->system.native();
}

}  // namespace troupe
