#pragma once

#include <vector>

#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// The failure detector: the state of each rank, this one included, and when each was last heard.
class Peers {
 public:
  /// A rank goes through these in order, and may skip some. It is `stopping`, `left` or `ended`
  /// once its `stop`, `bye` or `end` message has arrived.
  enum class State : std::uint8_t { running, stopping, left, ended, lost };

  Peers(int rank, int size, std::chrono::nanoseconds liveness, Clock::Time now);

  std::chrono::nanoseconds liveness() const { return liveness_; }
  std::chrono::nanoseconds heartbeat_interval() const;

  State state(int peer) const { return peers_[peer].state; }
  /// Moves `peer` on to `state`. Returns false if it had already reached that state or a later one.
  bool advance(int peer, State state);
  bool have_all_reached(State state) const;

  void note_alive(int peer) { peers_[peer].was_heard = true; }
  /// Call it after each poll. If it returns true, the caller must send heartbeats and check
  /// `silent`.
  bool is_heartbeat_due(Clock::Time now);
  /// The ranks that have not ended, and have not been heard for `liveness()`.
  std::vector<int> silent(Clock::Time now) const;

 private:
  struct Peer {
    State state = State::running;
    bool was_heard = false;  // Since the last heartbeat.
    Clock::Time heard_at;
  };

  int rank_;
  std::chrono::nanoseconds liveness_;
  std::vector<Peer> peers_;
  Clock::Time last_heartbeat_;
};

}  // namespace troupe::detail
