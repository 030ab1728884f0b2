#include <troupe/caf.hpp>

#include "actors/core/supervision/service.hpp"
#include "actors/runtime/runtime_state.hpp"

namespace troupe {
namespace {

using namespace detail;

/// Stands for users' CAF actors in the supervision tree.
class CafGuests final : public Service {
 public:
  explicit CafGuests(Place place) : Service(std::move(place), "caf", Role::server) {
    host()->system.admit_guests(host());
  }

  void stop(Reply<void> reply) override { host()->system.stop_guests(std::move(reply)); }
};

}  // namespace

caf::actor_system& actor_system(const Runtime& runtime) {
  RuntimeState& state = RuntimeState::of(runtime);
  std::call_once(state.caf_opened, [&] { adopt<CafGuests>(Place(state.root, "caf")); });
  return state.host->system.native();
}

}  // namespace troupe
