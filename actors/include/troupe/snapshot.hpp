#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

enum class ActorState : std::uint8_t {
  idle,        ///< It has nothing to do.
  running,     ///< It is running on a thread, or is queued for one.
  waiting,     ///< See `waiting_for`.
  restarting,  ///< It has ended, and will be started again.
  stopping,
};

std::string_view to_string(ActorState state);

/// The state of one actor and of all the actors below it. The actors are read one after another
/// while they run, so the parts of a snapshot are from slightly different instants.
struct ActorSnapshot {
  std::string path{};  ///< Empty for the runtime.
  std::string kind{};  ///< "supervisor", "worker", "queue", "session", "writer" and so on.
  ActorState state = ActorState::idle;
  std::vector<std::string> waiting_for{};  ///< Such as `pop on "team/batches"`.
  /// How many requests the actor has not answered or, for a worker, how many messages it has not
  /// taken.
  std::int64_t mailbox = 0;
  std::int64_t restarts = 0;  ///< How many times this actor has been restarted.
  std::int64_t bytes = 0;     ///< Held in tensors and log buffers, here and below.
  std::vector<ActorSnapshot> children{};

  /// Finds the actor whose path is `wanted`, here or below. Returns null if there is none.
  const ActorSnapshot* find(std::string_view wanted) const;
};

/// An indented tree, with a line for each actor.
std::string to_string(const ActorSnapshot& snapshot);

}  // namespace troupe
