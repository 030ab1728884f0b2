#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "actors/net/transport.hpp"

namespace troupe::test {

/// Connects ranks within one process, and may be used from any thread. It is as strict as MPI is
/// allowed to be: a send ends only when it has been received, and no rank may end with a transfer
/// under way.
class Network {
 public:
  /// Whenever a transfer could move, it is left for later if `holds_back()`.
  explicit Network(
      int size, std::function<bool()> holds_back = [] { return false; })
      : holds_back_(std::move(holds_back)), ended_(size) {}

  std::unique_ptr<detail::Transport> connect(int rank);

  /// From now on nothing moves to or from `rank`, and no transfer reports a failure.
  void cut_off(int rank);
  /// From now on, transfers to `rank` fail.
  void break_links_to(int rank);
  std::size_t bytes_moved() const;
  /// Whether `rank` has destroyed its transport, which is the last thing that a rank does.
  bool has_left(int rank) const;

 private:
  class End;
  using Transport = detail::Transport;

  struct Link {
    std::deque<std::pair<Transport::Ticket, std::span<const std::byte>>> sends;
    std::deque<std::pair<Transport::Ticket, std::span<std::byte>>> receives;
  };

  mutable std::mutex mutex_;
  std::function<bool()> holds_back_;
  std::map<std::tuple<int, int, Transport::Lane>, Link> links_;  // By sender, receiver and lane.
  std::vector<std::vector<Transport::Outcome>> ended_;           // By rank.
  std::set<int> cut_off_;
  std::set<int> broken_;
  std::set<int> left_;
  std::vector<std::shared_ptr<void>> abandoned_;
  std::size_t bytes_moved_ = 0;
};

}  // namespace troupe::test
