#include "tests/support/network.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

namespace troupe::test {

class Network::End final : public Transport {
 public:
  End(Network& network, int rank) : network_(network), rank_(rank) {}
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() override {
    EXPECT_TRUE(is_abandoned_ || under_way_ == 0) << "on rank " << rank_;
    const std::lock_guard lock(network_.mutex_);
    network_.left_.insert(rank_);
  }

  int rank() const noexcept override { return rank_; }
  int size() const noexcept override { return static_cast<int>(network_.ended_.size()); }

  void send(int peer, Lane lane, std::span<const std::byte> bytes, Ticket ticket) override {
    const std::lock_guard lock(network_.mutex_);
    ++under_way_;
    if (network_.broken_.contains(peer)) {
      network_.ended_[rank_].push_back({ticket, "the link is down"});
    } else {
      network_.links_[{rank_, peer, lane}].sends.emplace_back(ticket, bytes);
    }
  }

  void receive(int peer, Lane lane, std::span<std::byte> room, Ticket ticket) override {
    const std::lock_guard lock(network_.mutex_);
    ++under_way_;
    network_.links_[{peer, rank_, lane}].receives.emplace_back(ticket, room);
  }

  std::optional<Arrival> probe() override {
    const std::lock_guard lock(network_.mutex_);
    for (int peer = 0; peer < size(); ++peer) {
      const auto& [sends, receives] = network_.links_[{peer, rank_, Lane::head}];
      if (sends.size() > receives.size() && moves_from(peer))
        return Arrival{peer, sends[receives.size()].second.size()};
    }
    return std::nullopt;
  }

  void collect(std::vector<Outcome>& ended) override {
    const std::lock_guard lock(network_.mutex_);
    for (int peer = 0; peer < size(); ++peer) {
      for (const Lane lane : {Lane::body, Lane::head}) move_from(peer, lane);
    }
    for (Outcome& outcome : std::exchange(network_.ended_[rank_], {})) {
      --under_way_;
      ended.push_back(std::move(outcome));
    }
  }

  void abandon(std::shared_ptr<void> memory) noexcept override {
    const std::lock_guard lock(network_.mutex_);
    is_abandoned_ = true;
    network_.abandoned_.push_back(std::move(memory));
  }

 private:
  bool moves_from(int peer) const {
    return !network_.cut_off_.contains(peer) && !network_.cut_off_.contains(rank_) &&
           !network_.holds_back_();
  }

  void move_from(int peer, Lane lane) {
    auto& [sends, receives] = network_.links_[{peer, rank_, lane}];
    for (; !sends.empty() && !receives.empty() && moves_from(peer);
         sends.pop_front(), receives.pop_front()) {
      const auto [sent, bytes] = sends.front();
      const auto [received, room] = receives.front();
      ASSERT_EQ(bytes.size(), room.size());
      std::ranges::copy(bytes, room.begin());
      network_.bytes_moved_ += bytes.size();
      network_.ended_[peer].push_back({sent});
      network_.ended_[rank_].push_back({received});
    }
  }

  Network& network_;
  int rank_;
  int under_way_ = 0;
  bool is_abandoned_ = false;
};

std::unique_ptr<detail::Transport> Network::connect(int rank) {
  return std::make_unique<End>(*this, rank);
}

void Network::cut_off(int rank) {
  const std::lock_guard lock(mutex_);
  cut_off_.insert(rank);
}

void Network::break_links_to(int rank) {
  const std::lock_guard lock(mutex_);
  broken_.insert(rank);
}

bool Network::has_left(int rank) const {
  const std::lock_guard lock(mutex_);
  return left_.contains(rank);
}

std::size_t Network::bytes_moved() const {
  const std::lock_guard lock(mutex_);
  return bytes_moved_;
}

}  // namespace troupe::test
