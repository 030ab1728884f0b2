#include "actors/services/checkpoints/remote_checkpoints.hpp"

#include "actors/core/scheduler/errors.hpp"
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

bool save_for_rank(Host& host, int rank, const Path& directory, const Checkpoint& checkpoint,
                   int keep) {
  int& saver =
      host.checkpoint_savers.try_emplace((directory / "").lexically_normal(), rank).first->second;
  if (saver < rank) return false;
  saver = rank;
  save_to_series(host.scheduler->files(), directory, checkpoint, keep);
  return true;
}

// A request starts with the directory. One to save also has a checkpoint, and then `keep`.
void offer_checkpoints(ClusterActor& cluster) {
  const auto serve = [&cluster](int caller, Cargo& given, Reply<Cargo>& reply) {
    const Path directory = given.texts.at(0);
    given.texts.erase(given.texts.begin());
    cluster.scheduler().run_blocking(answering(reply, [host = cluster.host(), caller, directory,
                                                       request = std::move(given)] {
      LatestCheckpoint latest = latest_checkpoint_in(request);
      if (latest.checkpoint) {
        const auto keep = static_cast<int>(request.numbers.at(1));
        return Cargo{{save_for_rank(*host, caller, directory, *latest.checkpoint, keep) ? 1 : 0}};
      }
      latest.checkpoint = load_from_series(host->scheduler->files(), directory, latest.skipped);
      return cargo_of(latest);
    }));
  };
  send(cluster, ClusterActor::Offer{checkpoints_desk, {serve}});
}

RemoteCheckpoints::RemoteCheckpoints(Place place, std::shared_ptr<ClusterActor> cluster,
                                     Path directory, int keep)
    : Proxy(std::move(place), "checkpoints", {std::move(cluster), 0, checkpoints_desk}),
      directory_(std::move(directory)),
      keep_(keep) {}

void RemoteCheckpoints::save(const Checkpoint& checkpoint, Reply<void>& reply) {
  if (is_saved_by_another_) return reply.succeed();
  Cargo request = cargo_of({checkpoint});
  request.texts.insert(request.texts.begin(), directory_);
  request.numbers.push_back(keep_);
  call(std::move(request), converting<Cargo>(reply, [self = shared(*this)](const Cargo& saved) {
         if (saved.numbers.at(0) == 0) self->is_saved_by_another_ = true;
         return std::monostate();
       }));
}

void RemoteCheckpoints::load(Reply<LatestCheckpoint>& reply) {
  call({.texts = {directory_}}, converting<Cargo>(reply, latest_checkpoint_in));
}

}  // namespace troupe::detail
