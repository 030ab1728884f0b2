#pragma once

#include <vector>

#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// What this rank knows of each rank, itself included, and when it last heard from them.
class Peers {
 public:
  /// A rank goes through these in order, and may skip some.
  enum class State : std::uint8_t { running, stopping, left, ended, lost };

  Peers(int rank, int size, std::chrono::nanoseconds liveness, Clock::Time now);

  std::chrono::nanoseconds liveness() const { return liveness_; }
  std::chrono::nanoseconds beat_interval() const;

  State state(int peer) const { return peers_[peer].state; }
  /// Returns false if it was that far already.
  bool advance(int peer, State state);
  bool have_all_reached(State state) const;

  void note_sign_of_life(int peer) { peers_[peer].has_given_sign = true; }
  /// To be called after each poll. Returns whether it is time to send a beat, and to ask who is
  /// `silent`.
  bool is_beat_due(Clock::Time now);
  std::vector<int> silent(Clock::Time now) const;

 private:
  struct Peer {
    State state = State::running;
    bool has_given_sign = false;  // Since the last beat.
    Clock::Time heard_at;
  };

  int rank_;
  std::chrono::nanoseconds liveness_;
  std::vector<Peer> peers_;
  Clock::Time last_beat_;
};

}  // namespace troupe::detail
