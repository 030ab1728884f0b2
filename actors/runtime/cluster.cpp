#include <troupe/cluster.hpp>

#include "actors/net/channel.hpp"
#include "actors/net/membership.hpp"
#include "actors/net/proxy.hpp"
#include "actors/net/tensor_receiver.hpp"
#include "actors/runtime/join.hpp"
#include "actors/runtime/runtime_state.hpp"

namespace troupe {

using namespace detail;

namespace {

using CollectiveKind = Collective::Kind;

ClusterActor& cluster_of(Endpoint& actor) { return static_cast<ClusterActor&>(actor); }

void require_rank(const Cluster& cluster, int rank) {
  if (rank < 0 || rank >= cluster.size())
    fail(Errc::invalid_argument, "there is no rank {} among {}", rank, cluster.size());
}

Payload payload_with(const Tensor& value) {
  if (!value) fail(Errc::invalid_argument, "a null tensor cannot be sent");
  return {.tensors = {value}};
}

}  // namespace

Cluster::Cluster(const Runtime& runtime, const ClusterOptions& options) {
  RuntimeState& state = RuntimeState::of(runtime);
  const Membership& membership = state.host->component<Membership>();
  const auto take_actors = [&] {
    actor_ = membership.cluster();
    receiver_ = membership.receiver();
    return actor_ && receiver_;
  };
  const std::lock_guard lock(state.joining);
  if (take_actors()) return;
  join_launched_ranks(runtime, options);
  if (!take_actors()) fail(Errc::closed, "the runtime stopped as it joined the job");
}

Channel Cluster::own_channel() const {
  return {std::static_pointer_cast<ClusterActor>(actor_), channel_};
}

int Cluster::rank() const noexcept { return cluster_of(*actor_).rank(); }
int Cluster::size() const noexcept { return cluster_of(*actor_).size(); }

Cluster Cluster::channel(std::string_view name) const {
  Cluster other = *this;
  other.channel_ = own_channel().nested(name).name();
  return other;
}

void Cluster::request_stop(std::exception_ptr cause) const {
  if (!cause) cause = std::make_exception_ptr(Error(Errc::cancelled, "it has stopped the job"));
  cluster_of(*actor_).stop_job(std::move(cause));
}

void Cluster::start_all_reduce(const Tensor& value, ReduceOp reduction,
                               Reply<Tensor>& reply) const {
  Collective call{
      .kind = CollectiveKind::all_reduce, .payload = payload_with(value), .reduction = reduction};
  if (value.dtype() == boolean || (reduction == ReduceOp::mean && !is_floating(value.dtype())))
    fail(Errc::type_mismatch, "there is no {}. Cast it first", call.signature());
  own_channel().start(std::move(call), awaiting_tensor(reply));
}

void Cluster::start_broadcast(const Tensor& value, int root, Reply<Tensor>& reply) const {
  require_rank(*this, root);
  Collective call{.kind = CollectiveKind::broadcast,
                  .payload = rank() == root ? payload_with(value) : Payload(),
                  .root = root};
  own_channel().start(std::move(call), awaiting_tensor(reply));
}

void Cluster::start_gather(const Tensor& value, int root, Reply<std::vector<Tensor>>& reply) const {
  require_rank(*this, root);
  Collective call{.kind = CollectiveKind::gather, .payload = payload_with(value), .root = root};
  const auto tensors = [](Payload payload) { return std::move(payload.tensors); };
  own_channel().start(std::move(call), converting<Payload>(reply, tensors));
}

void Cluster::start_barrier(Reply<void>& reply) const {
  own_channel().start({.kind = CollectiveKind::barrier}, awaiting_receipt(reply));
}

void Cluster::start_send(const Tensor& value, int to, Reply<void>& reply) const {
  require_rank(*this, to);
  ClusterActor& cluster = cluster_of(*actor_);
  Payload payload = payload_with(value);
  payload.texts = {channel_};
  detail::send(cluster, Call{to, TensorReceiver::handler_name, std::move(payload),
                             cluster.own_calls, awaiting_receipt(reply)});
}

void Cluster::start_receive(int from, Reply<Tensor>& reply) const {
  require_rank(*this, from);
  detail::send(static_cast<TensorReceiver&>(*receiver_),
               TensorReceiver::Take{{channel_, from}, std::move(reply)});
}

Tensor Cluster::all_reduce(const Tensor& value, ReduceOp reduction) const {
  return block<Tensor>(*actor_, "all_reduce",
                       [&](auto& reply) { start_all_reduce(value, reduction, reply); });
}

Tensor Cluster::broadcast(const Tensor& value, int root) const {
  return block<Tensor>(*actor_, "broadcast",
                       [&](auto& reply) { start_broadcast(value, root, reply); });
}

std::vector<Tensor> Cluster::gather(const Tensor& value, int root) const {
  return block<std::vector<Tensor>>(*actor_, "gather",
                                    [&](auto& reply) { start_gather(value, root, reply); });
}

void Cluster::barrier() const {
  block<void>(*actor_, "barrier", [&](auto& reply) { start_barrier(reply); });
}

void Cluster::send(const Tensor& value, int to) const {
  block<void>(*actor_, "send", [&](auto& reply) { start_send(value, to, reply); });
}

Tensor Cluster::receive(int from) const {
  return block<Tensor>(*receiver_, "receive", [&](auto& reply) { start_receive(from, reply); });
}

}  // namespace troupe
