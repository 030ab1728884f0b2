#include "actors/net/proxy.hpp"

#include "actors/runtime/runtime_state.hpp"

namespace troupe::detail {

std::shared_ptr<ClusterActor> cluster_of_several(const Host& host) {
  const std::shared_ptr<ClusterActor> cluster = host.membership.cluster();
  return cluster && cluster->size() > 1 ? cluster : nullptr;
}

Home Home::of(const Parent& parent, std::optional<int> rank, std::string_view kind,
              std::string_view name) {
  if (!rank) return {};
  const Host& host = *RuntimeAccess::host(parent);
  host.membership.require_joined();
  Home home{cluster_of_several(host), *rank, fmt::format("{} \"{}\"", kind, name)};
  const int size = home.cluster ? home.cluster->size() : 1;
  if (home.rank < 0 || home.rank >= size)
    fail(Errc::invalid_argument, "the {} cannot be on rank {} of {}", home.name, home.rank, size);
  return home;
}

void Home::offer(const std::shared_ptr<Endpoint>& handle, Desk desk) const {
  cluster->claim_name(name, handle);
  desk.holder = handle;
  send(*cluster, ClusterActor::Offer{name, std::move(desk)});
}

}  // namespace troupe::detail
