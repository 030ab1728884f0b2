#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

enum class ActorState : std::uint8_t {
  idle,        ///< It has nothing to do.
  running,     ///< It is on a thread, or in line for one.
  waiting,     ///< See `waiting_for`.
  restarting,  ///< It has ended, and will be started again.
  stopping,
};

std::string_view to_string(ActorState state);

/// One actor of a live tree, and all below it. The actors are read one after another while they
/// run, so the whole is not of one instant.
struct ActorSnapshot {
  std::string path;  ///< Empty for the runtime.
  std::string kind;  ///< "supervisor", "worker", "queue", "session", "writer" and so on.
  ActorState state = ActorState::idle;
  std::vector<std::string> waiting_for;  ///< Such as `pop on "team/batches"`.
  /// The requests that it has not answered or, for a worker, the messages that it has not taken.
  std::int64_t mailbox = 0;
  std::int64_t restarts = 0;  ///< How many times this actor has been restarted.
  std::int64_t bytes = 0;     ///< Of tensors and log buffers, its children's included.
  std::vector<ActorSnapshot> children;

  /// The actor with that path, here or below, or null.
  const ActorSnapshot* find(std::string_view wanted) const;
};

/// An indented tree, with a line for each actor.
std::string to_string(const ActorSnapshot& snapshot);

}  // namespace troupe
