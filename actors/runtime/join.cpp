#include "actors/runtime/join.hpp"

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/net/membership.hpp"
#include "actors/net/tensor_receiver.hpp"
#include "actors/runtime/modules.hpp"
#include "actors/runtime/runtime_state.hpp"
#include "actors/services/checkpoints/remote_checkpoints.hpp"
#include "actors/services/summary/log_store.hpp"

namespace troupe::detail {
namespace {

std::unique_ptr<Transport> open_mpi(const RuntimeState& runtime, std::optional<int> communicator) {
  // MPI's own plug-ins may need its symbols.
  constexpr Module mpi{"mpi", "troupe_open_mpi", "several ranks need troupe's MPI module",
                       "MPI (libopenmpi-dev)", true};
  auto* open = reinterpret_cast<OpenTransport*>(load_module(mpi, runtime.module_directory));
  std::string problem;
  std::unique_ptr<Transport> transport(open(communicator ? &*communicator : nullptr, &problem));
  if (!transport) fail(Errc::unavailable, "{}", problem);
  return transport;
}

std::unique_ptr<Transport> connect_ranks(const RuntimeState& runtime,
                                         const ClusterOptions& options) {
  if (options.communicator) return open_mpi(runtime, options.communicator);
  if (runtime.launched_ranks == 1) return nullptr;
  std::unique_ptr<Transport> transport = open_mpi(runtime, std::nullopt);
  if (transport->size() != runtime.launched_ranks) {
    fail(Errc::unavailable,
         "{} ranks were launched, but MPI has found {}. Use the mpirun of the MPI that troupe was "
         "built with, or srun --mpi=pmix",
         runtime.launched_ranks, transport->size());
  }
  return transport;
}

}  // namespace

void join_ranks(const Runtime& runtime, std::unique_ptr<Transport> transport,
                const ClusterOptions& options) {
  const RuntimeState& state = RuntimeState::of(runtime);
  const auto receiver = make_service<TensorReceiver>(Place(state.root, "receiver"));
  const auto cluster = make_service<ClusterActor>(Place(state.root, "cluster"),
                                                  std::move(transport), options.liveness);
  receiver->open(*cluster);
  offer_checkpoints(*cluster);
  offer_log_directories(*cluster);
  state.host->component<Membership>().join(cluster, receiver);
}

void join_launched_ranks(const Runtime& runtime, const ClusterOptions& options) {
  const RuntimeState& state = RuntimeState::of(runtime);
  if (state.root->is_ending()) fail(Errc::closed, "a runtime that has stopped cannot join a job");
  if (options.liveness < std::chrono::milliseconds(1))
    fail(Errc::invalid_argument, "the liveness limit must be at least 1 ms");
  if ((options.communicator || state.launched_ranks > 1) &&
      state.host->scheduler->owns_current_thread()) {
    fail(Errc::would_deadlock,
         "joining waits for the other ranks, so it cannot be done on one of the runtime's threads");
  }
  join_ranks(runtime, connect_ranks(state, options), options);
}

}  // namespace troupe::detail
