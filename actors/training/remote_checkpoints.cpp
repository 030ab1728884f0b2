#include "actors/training/remote_checkpoints.hpp"

#include "actors/runtime/errors.hpp"
#include "io/safetensors/checkpoint_series.hpp"

namespace troupe::detail {
namespace {

constexpr const char* checkpoints_desk = "checkpoints";

}  // namespace

// The one number is the step. The texts are the metadata's keys and values, and then the names.
Cargo cargo_of(const LatestCheckpoint& latest) {
  Cargo cargo;
  for (const Error& error : latest.skipped) cargo.errors.push_back(std::make_exception_ptr(error));
  if (!latest.checkpoint) return cargo;
  cargo.numbers = {latest.checkpoint->step};
  for (const auto& [key, value] : latest.checkpoint->metadata)
    cargo.texts.insert(cargo.texts.end(), {key, value});
  cargo.add(latest.checkpoint->tensors);
  return cargo;
}

LatestCheckpoint latest_checkpoint_in(const Cargo& cargo) {
  LatestCheckpoint latest;
  for (const std::exception_ptr& error : cargo.errors) latest.skipped.push_back(as_error(error));
  if (cargo.numbers.empty()) return latest;
  latest.checkpoint = {cargo.numbers[0], cargo.named()};
  for (std::size_t i = 0; i < cargo.texts.size() - cargo.tensors.size(); i += 2)
    latest.checkpoint->metadata[cargo.texts[i]] = cargo.texts[i + 1];
  return latest;
}

void offer_checkpoints(ClusterActor& cluster) {
  const auto serve = [&cluster](int /*caller*/, Cargo& request, Reply<Cargo>& reply) {
    cluster.scheduler().run_blocking(
        answering(reply, [host = cluster.host(), directory = request.texts.at(0)] {
          LatestCheckpoint latest;
          latest.checkpoint = load_from_series(host->scheduler->files(), directory, latest.skipped);
          return cargo_of(latest);
        }));
  };
  send(cluster, ClusterActor::Offer{checkpoints_desk, {serve}});
}

RemoteCheckpoints::RemoteCheckpoints(Place place, std::shared_ptr<ClusterActor> cluster,
                                     Path directory)
    : Proxy(std::move(place), "checkpoints", {std::move(cluster), 0, checkpoints_desk}),
      directory_(std::move(directory)) {}

void RemoteCheckpoints::load(Reply<LatestCheckpoint>& reply) {
  call({.texts = {directory_}}, converting<Cargo>(reply, latest_checkpoint_in));
}

}  // namespace troupe::detail
