#include "actors/net/courier.hpp"

#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

// The end of each is a sign of life, however large the tensor and slow the network.
constexpr std::size_t piece_bytes = std::size_t{8} << 20U;
// A poll leaves the rest to the next, so that a flood does not hold its thread.
constexpr int most_arrivals = 64;
constexpr int most_rounds = 4;

}  // namespace

Courier::Courier(std::unique_ptr<Transport> transport, Listener& listener)
    : transport_(std::move(transport)),
      listener_(listener),
      rank_(transport_ ? transport_->rank() : 0),
      routes_(transport_ ? transport_->size() : 1) {}

void Courier::send(int peer, Message message) {
  if (routes_[peer].is_closed) return;
  if (peer == rank_) {
    own_.push_back(std::move(message));
    return;
  }
  const auto shipment = std::make_shared<Shipment>(Shipment{.peer = peer});
  shipment->head = encode_head(message, shipment->bodies);
  if (shipment->head.size() > Transport::most_bytes)
    fail(Errc::invalid_argument, "a message has over 1 GiB besides its tensors");
  begin(shipment, Transport::Lane::head, std::as_writable_bytes(std::span(shipment->head)));
  begin_bodies(shipment);
}

void Courier::begin(const ShipmentPtr& shipment, Transport::Lane lane, std::span<std::byte> bytes) {
  transfers_.emplace(++last_ticket_, shipment);
  ++shipment->transfers;
  if (shipment->is_inbound) {
    transport_->receive(shipment->peer, lane, bytes, last_ticket_);
  } else {
    transport_->send(shipment->peer, lane, bytes, last_ticket_);
  }
}

void Courier::begin_bodies(const ShipmentPtr& shipment) {
  for (const Tensor& body : shipment->bodies) {
    const std::span all(static_cast<std::byte*>(mutable_data(body)), body.bytes().size());
    for (std::size_t done = 0; done < all.size(); done += piece_bytes)
      begin(shipment, Transport::Lane::body,
            all.subspan(done, std::min(piece_bytes, all.size() - done)));
  }
}

void Courier::poll() {
  bool has_moved = true;
  for (int round = 0; has_moved && round < most_rounds; ++round) {
    has_moved = deliver_own();
    if (!transport_) continue;
    try {
      has_moved |= meet_arrivals();
      has_moved |= end_transfers();
    } catch (const std::exception& error) {
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != rank_) listener_.note_broken(peer, error.what());
      }
      break;
    }
  }
  deliver_own();
}

bool Courier::deliver_own() {
  const bool has_any = !own_.empty();
  while (!own_.empty()) {
    Message message = std::move(own_.front());
    own_.pop_front();
    listener_.take(rank_, message);
  }
  return has_any;
}

bool Courier::meet_arrivals() {
  for (int met = 0; met < most_arrivals; ++met) {
    const std::optional<Transport::Arrival> arrival = transport_->probe();
    if (!arrival) return met > 0;
    const auto shipment = std::make_shared<Shipment>(Shipment{
        .peer = arrival->peer, .is_inbound = true, .head = std::string(arrival->bytes, 0)});
    begin(shipment, Transport::Lane::head, std::as_writable_bytes(std::span(shipment->head)));
    if (Route& route = routes_[arrival->peer]; !route.is_given_up)
      route.inbound.push_back(shipment);
  }
  return true;
}

bool Courier::end_transfers() {
  outcomes_.clear();
  transport_->collect(outcomes_);
  for (const auto& [ticket, problem] : outcomes_) {
    const ShipmentPtr shipment = std::move(transfers_.extract(ticket).mapped());
    --shipment->transfers;
    if (routes_[shipment->peer].is_given_up) continue;
    if (!problem.empty()) {
      listener_.note_broken(shipment->peer, problem);
    } else if (shipment->is_inbound) {
      listener_.note_sign_of_life(shipment->peer);
      deliver_from(shipment->peer);
    }
  }
  return !outcomes_.empty();
}

void Courier::deliver_from(int peer) {
  std::deque<ShipmentPtr>& inbound = routes_[peer].inbound;
  const TensorPlacer place = [&](const Message& message, const TensorType& type) {
    return listener_.make_room(peer, message, type);
  };
  try {
    // Bodies are matched in order, so heads must be decoded in order.
    auto next = std::ranges::partition_point(inbound, [](auto& one) { return one->is_decoded; });
    for (; next != inbound.end() && (*next)->transfers == 0; ++next) {
      Shipment& shipment = **next;
      shipment.message = decode_head(shipment.head, place, shipment.bodies);
      shipment.is_decoded = true;
      begin_bodies(*next);
    }
    while (!inbound.empty() && inbound.front()->is_decoded && inbound.front()->transfers == 0) {
      Message message = std::move(inbound.front()->message);
      inbound.pop_front();
      listener_.take(peer, message);
    }
  } catch (...) {
    listener_.note_broken(peer, Error::blame({}, std::current_exception()).message());
  }
}

bool Courier::is_carrying() const {
  return std::ranges::any_of(transfers_, [&](const auto& transfer) {
    return !transfer.second->bodies.empty() && !routes_[transfer.second->peer].is_given_up;
  });
}

bool Courier::is_settled() const {
  return own_.empty() && std::ranges::all_of(transfers_, [&](const auto& transfer) {
           return routes_[transfer.second->peer].is_given_up;
         });
}

void Courier::give_up(int peer) { routes_[peer] = {.is_closed = true, .is_given_up = true}; }

void Courier::finish() {
  if (transport_ && std::ranges::any_of(routes_, &Route::is_given_up))
    transport_->abandon(std::make_shared<decltype(transfers_)>(std::exchange(transfers_, {})));
  transport_.reset();
  for (Route& route : routes_) route.is_closed = true;
}

}  // namespace troupe::detail
