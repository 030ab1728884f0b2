#include "actors/cluster/collectives.hpp"

#include <bit>
#include <numeric>

#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

using kernels::Index;

// A smaller slice would cost more in messages than it saves in bytes.
constexpr Index least_slice_bytes = 32 * Index{1024};
constexpr Index slice_grain = 16;
// The running total of this many elements stays in the nearest cache.
constexpr Index combined_at_once = 2048;

std::vector<int> first_ranks(Index count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

kernels::Binary binary_for(ReduceOp reduction) {
  if (reduction == ReduceOp::min) return kernels::Binary::minimum;
  return reduction == ReduceOp::max ? kernels::Binary::maximum : kernels::Binary::add;
}

}  // namespace

std::string Collective::signature() const {
  constexpr std::array reductions{"sum", "mean", "min", "max"};
  std::string text = "barrier";
  if (kind == Kind::all_reduce) {
    text = fmt::format("all_reduce ({}) of {}", reductions.at(static_cast<std::size_t>(reduction)),
                       cargo.tensors[0].type());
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
  const int size = courier_.size();
  const int rank = courier_.rank();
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
    const Index bytes = call.cargo.tensors[0].type().bytes();
    operation.parents = first_ranks(std::clamp<Index>(bytes / least_slice_bytes, 1, size));
  }
  if (std::ranges::count(operation.parents, rank) > 0) operation.children = first_ranks(size);
}

Tensor Collectives::slice_of(const Operation& operation, const Tensor& whole, int owner) {
  const auto [begin, end] =
      kernels::share(whole.size(), std::ssize(operation.parents), owner, slice_grain);
  return whole.reshape({whole.size()}).rows(begin, end);
}

void Collectives::send(const Key& key, const Operation& operation, Topic topic, int peer,
                       Cargo cargo) {
  courier_.send(peer, {topic, key.second, key.first, operation.signature, std::move(cargo)});
}

void Collectives::start(Collective call, Reply<Cargo>& reply) {
  using Kind = Collective::Kind;
  const int size = courier_.size();
  const Key key{call.channel, ++calls_[call.channel]};
  Operation& operation = operations_[key];
  operation.signature = call.signature();
  operation.reply = std::move(reply);
  operation.call = std::move(call);
  const Kind kind = operation.call->kind;
  Cargo own = operation.call->cargo;

  choose_neighbours(operation);
  operation.awaited.emplace(Topic::check, (courier_.rank() + size - 1) % size);
  for (const int parent : operation.parents) operation.awaited.emplace(Topic::down, parent);
  for (const int child : operation.children) operation.awaited.emplace(Topic::up, child);
  operation.missing_ups = operation.children.size();
  if (kind != Kind::broadcast) operation.parts.resize(operation.children.size());
  if (kind == Kind::broadcast && operation.parents.empty()) operation.result = own;
  if (kind == Kind::all_reduce) {
    operation.result.tensors = {
        TensorAccess::allocate(own.tensors[0].type(), &ledger_, {"all_reduce"})};
  }

  send(key, operation, Topic::check, (courier_.rank() + 1) % size, {});
  for (const int parent : operation.parents) {
    Cargo up;
    if (kind == Kind::all_reduce) up.tensors = {slice_of(operation, own.tensors[0], parent)};
    if (kind == Kind::gather) up = own;
    send(key, operation, Topic::up, parent, std::move(up));
  }
  operation.call->cargo = {};
  for (auto& [peer, message] : std::exchange(operation.early, {})) take(peer, message);
}

void Collectives::take(int peer, Message& message) {
  const Key key{message.name, message.id};
  // One that has failed here is not brought back.
  if (key.second <= calls_[key.first] && !operations_.contains(key)) return;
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
  std::vector<Tensor>& tensors = message.cargo.tensors;
  operation.awaited.erase({message.topic, peer});
  if (message.topic == Topic::up) {
    --operation.missing_ups;
    if (!tensors.empty()) operation.parts.at(peer) = std::move(tensors[0]);
  } else if (message.topic == Topic::down && is_broadcast) {
    operation.result = std::move(message.cargo);
  }
  const bool awaits_data = is_broadcast && !operation.parents.empty() &&
                           operation.awaited.contains({Topic::down, operation.parents[0]});
  if (operation.missing_ups == 0 && !awaits_data && !operation.children.empty() &&
      !std::exchange(operation.has_answered_children, true)) {
    answer_children(key, operation);
  }
}

Tensor Collectives::place_in_result(int peer, const Message& message,
                                    const TensorType& type) const {
  if (message.topic != Topic::down) return {};
  const auto found = operations_.find({message.name, message.id});
  if (found == operations_.end()) return {};
  const Operation& operation = found->second;
  if (message.signature != operation.signature ||
      operation.call->kind != Collective::Kind::all_reduce) {
    return {};
  }
  Tensor slice = slice_of(operation, operation.result.tensors[0], peer);
  if (slice.type() != type)
    fail(Errc::bad_format, "{} has come in place of {}", type, slice.type());
  return slice;
}

void Collectives::answer_children(const Key& key, Operation& operation) {
  Cargo down;
  switch (operation.call->kind) {
    case Collective::Kind::all_reduce:
      down.tensors = {slice_of(operation, operation.result.tensors[0], courier_.rank())};
      combine(operation, down.tensors[0]);
      break;
    case Collective::Kind::broadcast: down = operation.result; break;
    case Collective::Kind::gather: operation.result.tensors = operation.parts; break;
    case Collective::Kind::barrier: break;
  }
  operation.parts.clear();
  for (const int child : operation.children) send(key, operation, Topic::down, child, down);
}

void Collectives::combine(const Operation& operation, const Tensor& total) const {
  const ReduceOp reduction = operation.call->reduction;
  const std::vector<Tensor>& parts = operation.parts;
  const kernels::Arithmetic& arithmetic = kernels::arithmetic(isa_, total.dtype());
  const kernels::BinaryKernel merge = arithmetic.binary(binary_for(reduction));
  const Tensor count = Tensor::full({total.dtype(), {}}, static_cast<double>(parts.size()));
  const Index width = size_of(total.dtype());
  const kernels::FlushDenormals flush;
  for (Index begin = 0; begin < total.size(); begin += combined_at_once) {
    const Index length = std::min(combined_at_once, total.size() - begin);
    const auto at = [&](const Tensor& tensor) {
      return static_cast<std::byte*>(TensorAccess::data(tensor)) + (begin * width);
    };
    if (parts.size() == 1) std::copy_n(at(parts[0]), length * width, at(total));
    for (std::size_t i = 1; i < parts.size(); ++i)
      merge({at(i == 1 ? parts[0] : total)}, {at(parts[i])}, at(total), length);
    if (reduction == ReduceOp::mean) {
      arithmetic.binary(kernels::Binary::div)({at(total)}, {TensorAccess::data(count), true},
                                              at(total), length);
    }
  }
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
