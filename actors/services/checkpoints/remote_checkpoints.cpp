#include "actors/services/checkpoints/remote_checkpoints.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "io/safetensors/checkpoint_series.hpp"

namespace troupe::detail {
namespace {

constexpr const char* checkpoints_handler = "checkpoints";

}  // namespace

// The one number is the step. The texts are the metadata's keys and values, and then the names.
Payload payload_of(const LatestCheckpoint& latest) {
  Payload payload;
  for (const Error& error : latest.skipped)
    payload.errors.push_back(std::make_exception_ptr(error));
  if (!latest.checkpoint) return payload;
  payload.numbers = {latest.checkpoint->step};
  for (const auto& [key, value] : latest.checkpoint->metadata)
    payload.texts.insert(payload.texts.end(), {key, value});
  payload.add(latest.checkpoint->tensors);
  return payload;
}

LatestCheckpoint latest_checkpoint_in(const Payload& payload) {
  LatestCheckpoint latest;
  for (const std::exception_ptr& error : payload.errors) latest.skipped.push_back(as_error(error));
  if (payload.numbers.empty()) return latest;
  latest.checkpoint = {payload.numbers[0], payload.named()};
  for (std::size_t i = 0; i < payload.texts.size() - payload.tensors.size(); i += 2)
    latest.checkpoint->metadata[payload.texts[i]] = payload.texts[i + 1];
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
  const auto serve = [&cluster](int caller, Payload& given, Reply<Payload>& reply) {
    const Path directory = given.texts.at(0);
    given.texts.erase(given.texts.begin());
    cluster.scheduler().run_blocking(answering(reply, [host = cluster.host(), caller, directory,
                                                       request = std::move(given)] {
      LatestCheckpoint latest = latest_checkpoint_in(request);
      if (latest.checkpoint) {
        const auto keep = static_cast<int>(request.numbers.at(1));
        return Payload{{save_for_rank(*host, caller, directory, *latest.checkpoint, keep) ? 1 : 0}};
      }
      latest.checkpoint = load_from_series(host->scheduler->files(), directory, latest.skipped);
      return payload_of(latest);
    }));
  };
  send(cluster, ClusterActor::Offer{checkpoints_handler, {serve}});
}

RemoteCheckpoints::RemoteCheckpoints(Place place, std::shared_ptr<ClusterActor> cluster,
                                     Path directory, int keep)
    : Proxy(std::move(place), "checkpoints", {std::move(cluster), 0, checkpoints_handler}),
      directory_(std::move(directory)),
      keep_(keep) {}

void RemoteCheckpoints::save(const Checkpoint& checkpoint, Reply<void>& reply) {
  if (is_saved_by_another_) return reply.succeed();
  Payload request = payload_of({checkpoint});
  request.texts.insert(request.texts.begin(), directory_);
  request.numbers.push_back(keep_);
  call(std::move(request), converting<Payload>(reply, [self = shared(*this)](const Payload& saved) {
         if (saved.numbers.at(0) == 0) self->is_saved_by_another_ = true;
         return std::monostate();
       }));
}

void RemoteCheckpoints::load(Reply<LatestCheckpoint>& reply) {
  call({.texts = {directory_}}, converting<Payload>(reply, latest_checkpoint_in));
}

}  // namespace troupe::detail
