#include "actors/net/collectives.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "actors/net/combine.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

using kernels::Index;

constexpr Index slice_grain = 16;

/// How many ranks own a slice of an all-reduce. Each further owner costs every rank one more
/// message, but reduces the bytes that each owner must receive. The square root balances the two.
Index count_owners(Index bytes, int ranks) {
  constexpr double bytes_worth_a_message = 16 << 10;
  const double best = std::sqrt(static_cast<double>(bytes) * ranks / bytes_worth_a_message);
  return std::clamp<Index>(static_cast<Index>(best), 1, ranks);
}

std::vector<int> first_ranks(Index count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace

std::string Collective::signature() const {
  constexpr std::array reductions{"sum", "mean", "min", "max"};
  std::string text = "barrier";
  if (kind == Kind::all_reduce) {
    text = fmt::format("all_reduce ({}) of {}", reductions.at(static_cast<std::size_t>(reduction)),
                       payload.tensors[0].type());
  } else if (kind != Kind::barrier) {
    text = fmt::format("{} rank {}", kind == Kind::gather ? "gather to" : "broadcast from", root);
  }
  return purpose.empty() ? text : text + " for " + purpose;
}

bool Collectives::Operation::awaits(int peer) const {
  return std::ranges::any_of(std::array{Topic::check, Topic::up, Topic::down},
                             [&](Topic topic) { return awaited.contains({topic, peer}); });
}

void Collectives::choose_neighbours(Operation& operation) const {
  const Collective& call = *operation.call;
  const int size = messenger_.size();
  const int rank = messenger_.rank();
  if (call.kind == Collective::Kind::broadcast) {  // A binomial tree.
    const auto place = static_cast<unsigned>((rank - call.root + size) % size);
    const auto rank_at = [&](unsigned other) {
      return (static_cast<int>(other) + call.root) % size;
    };
    if (place > 0) operation.parents = {rank_at(place - std::bit_floor(place))};
    for (unsigned step = std::bit_ceil(place + 1); std::cmp_less(place + step, size); step *= 2)
      operation.children.push_back(rank_at(place + step));
    return;
  }
  operation.parents = {call.root};
  if (call.kind == Collective::Kind::all_reduce) {
    const Index bytes = call.payload.tensors[0].type().bytes();
    operation.parents = first_ranks(count_owners(bytes, size));
  }
  if (std::ranges::count(operation.parents, rank) > 0) operation.children = first_ranks(size);
}

Tensor Collectives::slice_of(const Operation& operation, const Tensor& whole, int owner) {
  const auto [begin, end] =
      kernels::share(whole.size(), std::ssize(operation.parents), owner, slice_grain);
  return whole.reshape({whole.size()}).rows(begin, end);
}

void Collectives::send(const Key& key, const Operation& operation, Topic topic, int peer,
                       Payload payload) {
  messenger_.send(peer, {topic, key.second, key.first, operation.signature, std::move(payload)});
}

void Collectives::start(Collective call, Reply<Payload>& reply) {
  using Kind = Collective::Kind;
  const int size = messenger_.size();
  const Key key{call.channel, ++calls_[call.channel]};
  Operation& operation = operations_[key];
  operation.signature = call.signature();
  operation.reply = std::move(reply);
  operation.call = std::move(call);
  const Kind kind = operation.call->kind;
  Payload own = operation.call->payload;

  choose_neighbours(operation);
  operation.awaited.emplace(Topic::check, (messenger_.rank() + size - 1) % size);
  for (const int parent : operation.parents) operation.awaited.emplace(Topic::down, parent);
  for (const int child : operation.children) operation.awaited.emplace(Topic::up, child);
  operation.missing_ups = operation.children.size();
  if (kind != Kind::broadcast) operation.parts.resize(operation.children.size());
  if (kind == Kind::broadcast && operation.parents.empty()) operation.result = own;
  if (kind == Kind::all_reduce) operation.result.tensors = {buffers_.take(own.tensors[0].type())};
  if (size == 1) buffers_.clear();

  send(key, operation, Topic::check, (messenger_.rank() + 1) % size, {});
  for (const int parent : operation.parents) {
    Payload up;
    if (kind == Kind::all_reduce) up.tensors = {slice_of(operation, own.tensors[0], parent)};
    if (operation.call->rows) up.numbers = {*operation.call->rows};
    if (kind == Kind::gather) up = own;
    send(key, operation, Topic::up, parent, std::move(up));
  }
  operation.call->payload = {};
  for (auto& [peer, message] : std::exchange(operation.early, {})) take(peer, message);
}

void Collectives::take(int peer, Message& message) {
  const Key key{message.name, message.id};
  // Ignore a late message for a collective that has already failed on this rank.
  const auto made = calls_.find(key.first);
  if (made != calls_.end() && key.second <= made->second && !operations_.contains(key)) return;
  Operation& operation = operations_[key];
  if (!operation.call) {
    operation.early.emplace_back(peer, std::move(message));
    return;
  }
  apply(key, operation, peer, message);
  if (operation.awaited.empty()) {
    auto done = operations_.extract(key);
    done.mapped().reply.succeed(std::move(done.mapped().result));
  }
}

void Collectives::apply(const Key& key, Operation& operation, int peer, Message& message) {
  if (message.signature != operation.signature) {
    fail(Errc::invalid_argument,
         "its call {} on the channel \"{}\" is {}, but that of rank {} is {}", key.second,
         key.first, operation.signature, peer, message.signature);
  }
  const Collective::Kind kind = operation.call->kind;
  const bool is_broadcast = kind == Collective::Kind::broadcast;
  operation.awaited.erase({message.topic, peer});
  if (message.topic == Topic::up) {
    --operation.missing_ups;
    if (!is_broadcast) operation.parts.at(peer) = std::move(message.payload);
  } else if (message.topic == Topic::down && is_broadcast) {
    operation.result = std::move(message.payload);
  }
  const bool awaits_data = is_broadcast && !operation.parents.empty() &&
                           operation.awaited.contains({Topic::down, operation.parents[0]});
  if (operation.missing_ups == 0 && !awaits_data && !operation.children.empty() &&
      !std::exchange(operation.has_answered_children, true)) {
    answer_children(key, operation);
  }
}

Tensor Collectives::receive_buffer(int peer, const Message& message, const TensorType& type) {
  if (!message.signature.starts_with("all_reduce")) return {};
  if (message.topic != Topic::down) return buffers_.take(type);
  const auto found = operations_.find({message.name, message.id});
  if (found == operations_.end()) return {};
  const Operation& operation = found->second;
  if (message.signature != operation.signature) return {};
  Tensor slice = slice_of(operation, operation.result.tensors[0], peer);
  if (slice.type() != type)
    fail(Errc::bad_format, "{} has come in place of {}", type, slice.type());
  return slice;
}

void Collectives::answer_children(const Key& key, Operation& operation) {
  Payload down;
  switch (operation.call->kind) {
    case Collective::Kind::all_reduce:
      down.tensors = {slice_of(operation, operation.result.tensors[0], messenger_.rank())};
      combine(operation.parts, operation.call->reduction, isa_, down.tensors[0]);
      break;
    case Collective::Kind::broadcast: down = operation.result; break;
    case Collective::Kind::gather:
      for (const Payload& part : operation.parts)
        operation.result.tensors.push_back(part.tensors.at(0));
      break;
    case Collective::Kind::barrier: break;
  }
  operation.parts.clear();
  for (const int child : operation.children) send(key, operation, Topic::down, child, down);
}

void Collectives::withdraw(RequestId id) {
  for (auto& [key, operation] : operations_) {
    if (operation.reply.id() == id) operation.reply.fail(cancelled_error());
  }
}

std::optional<std::string> Collectives::waiting_for(int peer) const {
  for (const auto& [key, operation] : operations_) {
    if (operation.awaits(peer)) return operation.signature;
  }
  return std::nullopt;
}

void Collectives::fail_those_waiting_for(int peer, const std::exception_ptr& error) {
  for (auto next = operations_.begin(); next != operations_.end();) {
    const auto entry = next++;
    if (entry->second.awaits(peer)) operations_.extract(entry).mapped().reply.fail(error);
  }
}

}  // namespace troupe::detail
