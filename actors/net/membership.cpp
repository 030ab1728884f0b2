#include "actors/net/membership.hpp"

#include "actors/net/cluster_actor.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

void Membership::require_joined() const {
  const int ranks = unjoined_ranks_;
  if (ranks == 1) return;
  fail(Errc::invalid_argument,
       "this process is one of {} ranks, which would run as copies and overwrite each other. Make "
       "a troupe::Cluster first, to join them. If they are meant to work apart, set "
       "RuntimeOptions::independent or TROUPE_INDEPENDENT=1",
       ranks);
}

void Membership::join(std::weak_ptr<ClusterActor> cluster, std::weak_ptr<TensorReceiver> receiver) {
  const std::lock_guard lock(mutex_);
  cluster_ = std::move(cluster);
  receiver_ = std::move(receiver);
  unjoined_ranks_ = 1;
}

std::shared_ptr<ClusterActor> Membership::cluster() const {
  const std::lock_guard lock(mutex_);
  return cluster_.lock();
}

std::shared_ptr<TensorReceiver> Membership::receiver() const {
  const std::lock_guard lock(mutex_);
  return receiver_.lock();
}

void Membership::stop_job(std::exception_ptr error) const {
  const std::shared_ptr<ClusterActor> joined = cluster();
  if (joined && joined->size() > 1) joined->stop_job(std::move(error));
}

std::exception_ptr Membership::explain(std::exception_ptr error) const {
  const std::shared_ptr<ClusterActor> joined = cluster();
  if (std::exception_ptr cause = joined ? joined->cause() : nullptr) return cause;
  return error;
}

}  // namespace troupe::detail
