#include "actors/cluster/proxy.hpp"

#include "actors/supervision/supervisor_actor.hpp"

namespace troupe::detail {

std::shared_ptr<ClusterActor> job_of(const Host& host) {
  const std::shared_ptr<ClusterActor> cluster = host.membership.cluster();
  return cluster && cluster->size() > 1 ? cluster : nullptr;
}

Home Home::of(const Parent& parent, std::optional<int> rank, std::string_view kind,
              std::string_view name) {
  if (!rank) return {};
  const Host& host = *RuntimeAccess::actor(parent)->host();
  host.membership.require_settled();
  Home home{job_of(host), *rank, fmt::format("{} \"{}\"", kind, name)};
  const int size = home.cluster ? home.cluster->size() : 1;
  if (home.rank < 0 || home.rank >= size)
    fail(Errc::invalid_argument, "the {} cannot be on rank {} of {}", home.name, home.rank, size);
  return home;
}

void Home::offer(const std::shared_ptr<Endpoint>& handle, Desk desk) const {
  cluster->claim_name(name, handle);
  send(*cluster, ClusterActor::Offer{name, std::move(desk)});
}

}  // namespace troupe::detail
