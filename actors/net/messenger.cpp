#include "actors/net/messenger.hpp"

#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

// A body is sent in pieces of this size. Each piece that arrives shows that its sender is alive, so
// a large tensor on a slow network does not make a rank look silent.
constexpr std::size_t piece_bytes = std::size_t{8} << 20U;
// These limit the work of one poll, so that a flood of messages does not hold its thread.
constexpr int most_arrivals = 64;
constexpr int most_rounds = 4;

}  // namespace

Messenger::Messenger(std::unique_ptr<Transport> transport, Listener& listener)
    : transport_(std::move(transport)),
      listener_(listener),
      rank_(transport_ ? transport_->rank() : 0),
      routes_(transport_ ? transport_->size() : 1) {}

void Messenger::send(int peer, Message message) {
  if (routes_[peer].is_closed) return;
  if (peer == rank_) {
    own_.push_back(std::move(message));
    return;
  }
  const auto transmission = std::make_shared<Transmission>(Transmission{.peer = peer});
  transmission->head = encode_head(message, transmission->bodies);
  if (transmission->head.size() > Transport::most_bytes)
    fail(Errc::invalid_argument, "a message has over 1 GiB besides its tensors");
  begin(transmission, Transport::Lane::head, std::as_writable_bytes(std::span(transmission->head)));
  begin_bodies(transmission);
}

void Messenger::begin(const TransmissionPtr& transmission, Transport::Lane lane,
                      std::span<std::byte> bytes) {
  transfers_.emplace(++last_ticket_, transmission);
  ++transmission->transfers;
  if (transmission->is_inbound) {
    transport_->receive(transmission->peer, lane, bytes, last_ticket_);
  } else {
    transport_->send(transmission->peer, lane, bytes, last_ticket_);
  }
}

void Messenger::begin_bodies(const TransmissionPtr& transmission) {
  for (const Tensor& body : transmission->bodies) {
    const std::span all(static_cast<std::byte*>(mutable_data(body)), body.bytes().size());
    for (std::size_t done = 0; done < all.size(); done += piece_bytes)
      begin(transmission, Transport::Lane::body,
            all.subspan(done, std::min(piece_bytes, all.size() - done)));
  }
}

void Messenger::poll() {
  bool has_moved = true;
  for (int round = 0; has_moved && round < most_rounds; ++round) {
    has_moved = deliver_own();
    if (!transport_) continue;
    try {
      has_moved |= begin_receives();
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

bool Messenger::deliver_own() {
  const bool has_any = !own_.empty();
  while (!own_.empty()) {
    Message message = std::move(own_.front());
    own_.pop_front();
    listener_.take(rank_, message);
  }
  return has_any;
}

bool Messenger::begin_receives() {
  for (int begun = 0; begun < most_arrivals; ++begun) {
    const std::optional<Transport::Arrival> arrival = transport_->probe();
    if (!arrival) return begun > 0;
    const auto transmission = std::make_shared<Transmission>(Transmission{
        .peer = arrival->peer, .is_inbound = true, .head = std::string(arrival->bytes, 0)});
    begin(transmission, Transport::Lane::head,
          std::as_writable_bytes(std::span(transmission->head)));
    if (Route& route = routes_[arrival->peer]; !route.is_given_up)
      route.inbound.push_back(transmission);
  }
  return true;
}

bool Messenger::end_transfers() {
  outcomes_.clear();
  transport_->collect(outcomes_);
  for (const auto& [ticket, problem] : outcomes_) {
    const TransmissionPtr transmission = std::move(transfers_.extract(ticket).mapped());
    --transmission->transfers;
    if (routes_[transmission->peer].is_given_up) continue;
    if (!problem.empty()) {
      listener_.note_broken(transmission->peer, problem);
    } else if (transmission->is_inbound) {
      listener_.note_alive(transmission->peer);
      deliver_from(transmission->peer);
    }
  }
  return !outcomes_.empty();
}

void Messenger::deliver_from(int peer) {
  std::deque<TransmissionPtr>& inbound = routes_[peer].inbound;
  const TensorPlacer place = [&](const Message& message, const TensorType& type) {
    return listener_.receive_buffer(peer, message, type);
  };
  try {
    // The transport matches bodies to receives in order, so heads must be decoded in order too.
    auto next = std::ranges::partition_point(inbound, [](auto& one) { return one->is_decoded; });
    for (; next != inbound.end() && (*next)->transfers == 0; ++next) {
      Transmission& transmission = **next;
      transmission.message = decode_head(transmission.head, place, transmission.bodies);
      transmission.is_decoded = true;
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

bool Messenger::has_body_in_flight() const {
  return std::ranges::any_of(transfers_, [&](const auto& transfer) {
    return !transfer.second->bodies.empty() && !routes_[transfer.second->peer].is_given_up;
  });
}

bool Messenger::is_settled() const {
  return own_.empty() && std::ranges::all_of(transfers_, [&](const auto& transfer) {
           return routes_[transfer.second->peer].is_given_up;
         });
}

void Messenger::give_up(int peer) { routes_[peer] = {.is_closed = true, .is_given_up = true}; }

void Messenger::finish() {
  if (transport_ && std::ranges::any_of(routes_, &Route::is_given_up))
    transport_->abandon(std::make_shared<decltype(transfers_)>(std::exchange(transfers_, {})));
  transport_.reset();
  for (Route& route : routes_) route.is_closed = true;
}

}  // namespace troupe::detail
