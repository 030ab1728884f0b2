#include "actors/services/checkpoints/remote_checkpoints.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "io/safetensors/checkpoint_series.hpp"

namespace troupe::detail {
namespace {

constexpr const char* checkpoints_handler = "checkpoints";
constexpr const char* save_verb = "save";
constexpr const char* load_verb = "load";

}  // namespace

// The payload's only number is the step, and there is no number if there is no checkpoint. The
// texts are the metadata's keys and values in turn, followed by the names of the tensors. The
// errors say why newer files were skipped.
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

bool CheckpointSavers::save(FileSystem& files, int rank, const Path& directory,
                            const Checkpoint& checkpoint, int keep) {
  int& saver = lowest_ranks_.try_emplace((directory / "").lexically_normal(), rank).first->second;
  if (saver < rank) return false;
  saver = rank;
  save_to_series(files, directory, checkpoint, keep);
  return true;
}

// The first two texts of a request are its verb and the directory. The rest of a request to save is
// an encoded checkpoint, with `keep` as an extra number.
void offer_checkpoints(ClusterActor& cluster) {
  const auto serve = [&cluster](int caller, Payload& given, Reply<Payload>& reply) {
    const bool is_save = given.texts.at(0) == save_verb;
    const Path directory = given.texts.at(1);
    given.texts.erase(given.texts.begin(), given.texts.begin() + 2);
    auto work = [host = cluster.host(), caller, is_save, directory, request = std::move(given)] {
      FileSystem& files = host->scheduler->files();
      if (!is_save) {
        LatestCheckpoint latest;
        latest.checkpoint = load_from_series(files, directory, latest.skipped);
        return payload_of(latest);
      }
      const bool has_saved = host->component<CheckpointSavers>().save(
          files, caller, directory, latest_checkpoint_in(request).checkpoint.value(),
          static_cast<int>(request.numbers.at(1)));
      return Payload{.numbers = {has_saved ? 1 : 0}};
    };
    cluster.scheduler().run_blocking(answering(reply, std::move(work)));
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
  request.texts.insert(request.texts.begin(), {save_verb, directory_});
  request.numbers.push_back(keep_);
  call(std::move(request), converting<Payload>(reply, [self = shared(*this)](const Payload& saved) {
         if (saved.numbers.at(0) == 0) self->is_saved_by_another_ = true;
         return std::monostate();
       }));
}

void RemoteCheckpoints::load(Reply<LatestCheckpoint>& reply) {
  call({.texts = {load_verb, directory_}}, converting<Payload>(reply, latest_checkpoint_in));
}

}  // namespace troupe::detail
