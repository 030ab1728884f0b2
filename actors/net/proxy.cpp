#include "actors/net/proxy.hpp"

#include "actors/net/membership.hpp"

namespace troupe::detail {

std::shared_ptr<ClusterActor> cluster_of_several(const Host& host) {
  const std::shared_ptr<ClusterActor> cluster = host.component<Membership>().cluster();
  return cluster && cluster->size() > 1 ? cluster : nullptr;
}

Location Location::of(const Parent& parent, std::optional<int> rank, std::string_view kind,
                      std::string_view name) {
  if (!rank) return {};
  const Host& host = *host_of(parent);
  host.component<Membership>().require_joined();
  Location location{cluster_of_several(host), *rank, fmt::format("{} \"{}\"", kind, name)};
  const int size = location.cluster ? location.cluster->size() : 1;
  if (location.rank < 0 || location.rank >= size)
    fail(Errc::invalid_argument, "the {} cannot be on rank {} of {}", location.name, location.rank,
         size);
  return location;
}

void Location::offer(const std::shared_ptr<Endpoint>& handle, CallHandler handler) const {
  cluster->claim_name(name, handle);
  handler.holder = handle;
  send(*cluster, ClusterActor::Offer{name, std::move(handler)});
}

}  // namespace troupe::detail
