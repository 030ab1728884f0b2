#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "actors/net/message.hpp"
#include "actors/net/transport.hpp"

namespace troupe::detail {

/// Carries messages over a transport, in order between any two ranks. A message travels as a head
/// (see `encode_head`) and then as the bodies of its large tensors, which go from the sender's
/// tensor to the receiver's with no copy in between. One thread at a time may use it.
class Messenger {
 public:
  /// Its functions are called only from inside `poll`.
  class Listener {
   public:
    virtual void take(int peer, Message& message) = 0;
    /// Something has come from `peer`, if only a part of a message.
    virtual void note_alive(int peer) = 0;
    /// Allocates the tensor in which to receive part of `message`.
    virtual Tensor receive_buffer(int peer, const Message& message, const TensorType& type) = 0;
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
  /// Advances the transfers without waiting, and gives complete messages to the listener.
  void poll();
  /// Whether a large tensor is in flight. Such a transfer may advance only while both ranks poll.
  bool has_body_in_flight() const;
  /// Whether no transfer is in flight, apart from those with ranks that were given up.
  bool is_settled() const;

  /// Sends `peer` nothing more.
  void close_route(int peer) { routes_[peer].is_closed = true; }
  /// Closes the route to `peer`, ignores what comes from it, and stops waiting for its transfers.
  void give_up(int peer);
  /// Ends the transport.
  void finish();

 private:
  /// One message in flight, in either direction. It owns the memory of its transfers.
  struct Transmission {
    int peer = 0;
    bool is_inbound = false;
    bool is_decoded = false;
    int transfers = 0;  // How many have not ended.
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
  /// These three return whether they made any progress.
  bool begin_receives();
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
