#include "actors/net/peers.hpp"

#include <algorithm>

namespace troupe::detail {

Peers::Peers(int rank, int size, std::chrono::nanoseconds liveness, Clock::Time now)
    : rank_(rank), liveness_(liveness), peers_(size, {.heard_at = now}), last_heartbeat_(now) {}

std::chrono::nanoseconds Peers::heartbeat_interval() const {
  return std::min<std::chrono::nanoseconds>(liveness_ / 16, std::chrono::seconds(1));
}

bool Peers::advance(int peer, State state) {
  if (peers_[peer].state >= state) return false;
  peers_[peer].state = state;
  return true;
}

bool Peers::have_all_reached(State state) const {
  return std::ranges::all_of(peers_, [&](const Peer& peer) { return peer.state >= state; });
}

bool Peers::is_heartbeat_due(Clock::Time now) {
  const std::chrono::nanoseconds gap = now - last_heartbeat_;
  if (gap < heartbeat_interval()) return false;
  // Time in which this rank did not run does not count as the others' silence, because batch
  // systems suspend and resume whole jobs.
  const auto away = std::max(gap - (2 * heartbeat_interval()), std::chrono::nanoseconds::zero());
  for (Peer& peer : peers_)
    peer.heard_at = std::exchange(peer.was_heard, false) ? now : peer.heard_at + away;
  last_heartbeat_ = now;
  return true;
}

std::vector<int> Peers::silent(Clock::Time now) const {
  std::vector<int> ranks;
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    if (peer != rank_ && state(peer) < State::ended && now - peers_[peer].heard_at >= liveness_)
      ranks.push_back(peer);
  }
  return ranks;
}

}  // namespace troupe::detail
