#include "actors/net/channel.hpp"

#include "actors/net/membership.hpp"
#include "actors/net/proxy.hpp"

namespace troupe::detail {

Reply<Payload> awaiting_tensor(Reply<Tensor>& reply) {
  return converting<Payload>(reply,
                             [](Payload payload) { return std::move(payload.tensors.at(0)); });
}

std::optional<Channel> Channel::next(const Host& host, const std::string& kind) {
  host.component<Membership>().require_joined();
  const std::shared_ptr<ClusterActor> job = cluster_of_several(host);
  if (!job) return std::nullopt;
  // Users' names begin with a slash, so none can clash.
  const std::string name = job->next_name(kind);
  auto close = [closed = name](ClusterActor& cluster) mutable {
    try {
      send(cluster, ClusterActor::CloseChannel{std::move(closed)});
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only a count stays behind.
    }
  };
  return Channel(lease(job, std::move(close)), name);
}

Channel Channel::nested(std::string_view name) const {
  return {cluster_, fmt::format("{}/{}", name_, name)};
}

void Channel::start(Collective call, Reply<Payload> reply) const {
  call.channel = name_;
  send(*cluster_, ClusterActor::Begin{std::move(call), std::move(reply)});
}

Task<Tensor> Channel::all_reduce(Tensor value, ReduceOp reduction) const {
  Collective call{.kind = Collective::Kind::all_reduce,
                  .payload = {.tensors = {std::move(value)}},
                  .reduction = reduction};
  return initiate<Tensor>(
      cluster_, "all_reduce",
      [self = *this, call = std::move(call)](Reply<Tensor>& reply) mutable {
        self.start(std::move(call), awaiting_tensor(reply));
      },
      DefaultToken());
}

Task<Payload> Channel::broadcast(Payload payload) const {
  Collective call{.kind = Collective::Kind::broadcast, .payload = std::move(payload)};
  return initiate<Payload>(
      cluster_, "broadcast",
      [self = *this, call = std::move(call)](Reply<Payload>& reply) mutable {
        self.start(std::move(call), std::move(reply));
      },
      DefaultToken());
}

Task<> Channel::barrier() const {
  return initiate<void>(
      cluster_, "barrier",
      [self = *this](Reply<void>& reply) {
        self.start({.kind = Collective::Kind::barrier}, awaiting_receipt(reply));
      },
      DefaultToken());
}

}  // namespace troupe::detail
