#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "actors/net/message.hpp"
#include "actors/net/transport.hpp"

namespace troupe::detail {

/// Carries messages over a transport, in order between any two ranks. Large tensors go straight
/// from their own memory to their own memory. It is for one thread at a time.
class Messenger {
 public:
  /// Called only from `poll`.
  class Listener {
   public:
    virtual void take(int peer, Message& message) = 0;
    /// Something has come from `peer`, if only a part of a message.
    virtual void note_sign_of_life(int peer) = 0;
    virtual Tensor make_room(int peer, const Message& message, const TensorType& type) = 0;
    /// Nothing more can be exchanged with `peer`.
    virtual void note_broken(int peer, const std::string& problem) = 0;

   protected:
    ~Listener() = default;
  };

  /// With no transport, there is one rank.
  Messenger(std::unique_ptr<Transport> transport, Listener& listener);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(routes_.size()); }

  /// `peer` may be this rank. A message on a closed route is dropped.
  void send(int peer, Message message);
  /// Moves what can be moved without waiting.
  void poll();
  /// Whether a large tensor is under way, which both of its ranks may have to poll for.
  bool is_carrying() const;
  /// Whether all is delivered, but for the routes that were given up.
  bool is_settled() const;

  /// Sends `peer` nothing more.
  void close_route(int peer) { routes_[peer].is_closed = true; }
  /// The same, and neither hears from it nor waits for it.
  void give_up(int peer);
  /// Ends the transport.
  void finish();

 private:
  struct Transmission {
    int peer = 0;
    bool is_inbound = false;
    bool is_decoded = false;
    int transfers = 0;  // That have not ended.
    std::string head{};
    std::vector<Tensor> bodies{};
    Message message{};
  };
  using TransmissionPtr = std::shared_ptr<Transmission>;

  struct Route {
    std::deque<TransmissionPtr> inbound;
    bool is_closed = false;
    bool is_given_up = false;
  };

  void begin(const TransmissionPtr& transmission, Transport::Lane lane, std::span<std::byte> bytes);
  void begin_bodies(const TransmissionPtr& transmission);
  /// Each returns whether it has moved anything.
  bool meet_arrivals();
  bool end_transfers();
  bool deliver_own();
  void deliver_from(int peer);

  std::unique_ptr<Transport> transport_;
  Listener& listener_;
  int rank_;
  std::vector<Route> routes_;
  std::deque<Message> own_;  // To this rank.
  std::unordered_map<Transport::Ticket, TransmissionPtr> transfers_;
  Transport::Ticket last_ticket_ = 0;
  std::vector<Transport::Outcome> outcomes_;
};

}  // namespace troupe::detail
