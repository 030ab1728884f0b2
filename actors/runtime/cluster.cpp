#include <troupe/cluster.hpp>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/net/channel.hpp"
#include "actors/net/proxy.hpp"
#include "actors/net/tensor_receiver.hpp"
#include "actors/runtime/modules.hpp"
#include "actors/services/checkpoints/remote_checkpoints.hpp"
#include "actors/services/summary/log_store.hpp"

namespace troupe {

using namespace detail;

namespace {

using CollectiveKind = Collective::Kind;

Reply<Payload> awaiting_tensor(Reply<Tensor>& reply) {
  return converting<Payload>(reply,
                             [](Payload payload) { return std::move(payload.tensors.at(0)); });
}

void require_rank(const Cluster& cluster, int rank) {
  if (rank < 0 || rank >= cluster.size())
    fail(Errc::invalid_argument, "there is no rank {} among {}", rank, cluster.size());
}

Payload payload_with(const Tensor& value) {
  if (!value) fail(Errc::invalid_argument, "a null tensor cannot be sent");
  return {.tensors = {value}};
}

std::unique_ptr<Transport> open_mpi(const Host& host, std::optional<int> communicator) {
  // MPI's own plug-ins may need its symbols.
  constexpr Module mpi{"mpi", "troupe_open_mpi", "several ranks need troupe's MPI module",
                       "MPI (libopenmpi-dev)", true};
  auto* open = reinterpret_cast<OpenTransport*>(load_module(mpi, host.module_directory));
  std::string problem;
  std::unique_ptr<Transport> transport(open(communicator ? &*communicator : nullptr, &problem));
  if (!transport) fail(Errc::unavailable, "{}", problem);
  return transport;
}

std::unique_ptr<Transport> connect_ranks(const RuntimeState& runtime,
                                         const ClusterOptions& options) {
  if (options.communicator) return open_mpi(*runtime.host, options.communicator);
  if (runtime.launched_ranks == 1) return nullptr;
  std::unique_ptr<Transport> transport = open_mpi(*runtime.host, std::nullopt);
  if (transport->size() != runtime.launched_ranks) {
    fail(Errc::unavailable,
         "{} ranks were launched, but MPI has found {}. Use the mpirun of the MPI that troupe was "
         "built with, or srun --mpi=pmix",
         runtime.launched_ranks, transport->size());
  }
  return transport;
}

}  // namespace

Cluster ClusterAccess::join(const Runtime& runtime, std::unique_ptr<Transport> transport,
                            const ClusterOptions& options) {
  const std::shared_ptr<SupervisorActor>& root = RuntimeAccess::parts(runtime).root;
  const auto office = adopt<TensorReceiver>(Place(root, "receiver"));
  const auto cluster =
      adopt<ClusterActor>(Place(root, "cluster"), std::move(transport), options.liveness);
  office->open(*cluster);
  offer_checkpoints(*cluster);
  root->host()->membership.join({cluster, office, LogDirectories::open(*cluster)});
  Cluster handle;
  handle.actor_ = cluster;
  handle.receiver_ = office;
  return handle;
}

std::optional<Cluster> ClusterAccess::next_channel(const Host& host, const std::string& kind) {
  host.membership.require_joined();
  const std::shared_ptr<ClusterActor> job = cluster_of_several(host);
  if (!job) return std::nullopt;
  Cluster handle;
  handle.channel_ = job->next_name(kind);  // Users' channels begin with a slash.
  handle.actor_ = lease(job, [name = handle.channel_](ClusterActor& cluster) mutable {
    try {
      detail::send(cluster, ClusterActor::CloseChannel{std::move(name)});
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only a count stays behind.
    }
  });
  return handle;
}

void ClusterAccess::start_sum(const Cluster& cluster, Tensor value, std::string purpose,
                              std::optional<std::int64_t> rows, Reply<Tensor> reply) noexcept {
  detail::send(actor(cluster), ClusterActor::Begin{{.kind = CollectiveKind::all_reduce,
                                                    .channel = cluster.channel_,
                                                    .payload = {.tensors = {std::move(value)}},
                                                    .purpose = std::move(purpose),
                                                    .rows = rows},
                                                   awaiting_tensor(reply)});
}

Task<Payload> detail::from_first_rank(Cluster cluster, Payload payload) {
  ClusterActor& actor = ClusterAccess::actor(cluster);
  Collective call{CollectiveKind::broadcast, ClusterAccess::channel(cluster), std::move(payload)};
  return initiate<Payload>(
      shared(actor), "broadcast",
      [&actor, call = std::move(call)](Reply<Payload>& reply) mutable {
        send(actor, ClusterActor::Begin{std::move(call), std::move(reply)});
      },
      DefaultToken());
}

Cluster::Cluster(const Runtime& runtime, const ClusterOptions& options) {
  RuntimeState& parts = RuntimeAccess::parts(runtime);
  const std::lock_guard lock(parts.joining);
  const Membership::Parts joined = parts.host->membership.parts();
  actor_ = joined.cluster.lock();
  receiver_ = joined.receiver.lock();
  if (actor_ && receiver_) return;
  if (parts.root->is_ending()) fail(Errc::closed, "a runtime that has stopped cannot join a job");
  if (options.liveness < std::chrono::milliseconds(1))
    fail(Errc::invalid_argument, "the liveness limit must be at least 1 ms");
  if ((options.communicator || parts.launched_ranks > 1) &&
      parts.host->scheduler->owns_current_thread()) {
    fail(Errc::would_deadlock,
         "joining waits for the other ranks, so it cannot be done on one of the runtime's threads");
  }
  *this = ClusterAccess::join(runtime, connect_ranks(parts, options), options);
}

int Cluster::rank() const noexcept { return ClusterAccess::actor(*this).rank(); }
int Cluster::size() const noexcept { return ClusterAccess::actor(*this).size(); }

Cluster Cluster::channel(std::string_view name) const {
  Cluster other = *this;
  other.channel_ += '/';
  other.channel_ += name;
  return other;
}

void Cluster::request_stop(std::exception_ptr cause) const {
  if (!cause) cause = std::make_exception_ptr(Error(Errc::cancelled, "it has stopped the job"));
  ClusterAccess::actor(*this).stop_job(std::move(cause));
}

void Cluster::start_all_reduce(const Tensor& value, ReduceOp reduction,
                               Reply<Tensor>& reply) const {
  Collective call{CollectiveKind::all_reduce, channel_, payload_with(value), 0, reduction};
  if (value.dtype() == boolean || (reduction == ReduceOp::mean && !is_floating(value.dtype())))
    fail(Errc::type_mismatch, "there is no {}. Cast it first", call.signature());
  detail::send(ClusterAccess::actor(*this),
               ClusterActor::Begin{std::move(call), awaiting_tensor(reply)});
}

void Cluster::start_broadcast(const Tensor& value, int root, Reply<Tensor>& reply) const {
  require_rank(*this, root);
  Collective call{CollectiveKind::broadcast, channel_,
                  rank() == root ? payload_with(value) : Payload(), root};
  detail::send(ClusterAccess::actor(*this),
               ClusterActor::Begin{std::move(call), awaiting_tensor(reply)});
}

void Cluster::start_gather(const Tensor& value, int root, Reply<std::vector<Tensor>>& reply) const {
  require_rank(*this, root);
  Collective call{CollectiveKind::gather, channel_, payload_with(value), root};
  const auto tensors = [](Payload payload) { return std::move(payload.tensors); };
  detail::send(ClusterAccess::actor(*this),
               ClusterActor::Begin{std::move(call), converting<Payload>(reply, tensors)});
}

void Cluster::start_barrier(Reply<void>& reply) const {
  detail::send(ClusterAccess::actor(*this),
               ClusterActor::Begin{{CollectiveKind::barrier, channel_}, awaiting_receipt(reply)});
}

void Cluster::start_send(const Tensor& value, int to, Reply<void>& reply) const {
  require_rank(*this, to);
  ClusterActor& cluster = ClusterAccess::actor(*this);
  Payload letter = payload_with(value);
  letter.texts = {channel_};
  detail::send(cluster, Call{to, TensorReceiver::handler_name, std::move(letter), cluster.own_calls,
                             awaiting_receipt(reply)});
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
