#include <troupe/checkpoint_directory.hpp>

#include "actors/core/supervision/blocking_service.hpp"
#include "actors/services/checkpoints/remote_checkpoints.hpp"
#include "engine/tensor/storage.hpp"
#include "io/safetensors/checkpoint_series.hpp"

namespace troupe {
namespace {

using namespace detail;

/// The actor behind a `CheckpointDirectory` on this rank's disk. It passes one request at a time to
/// the file thread.
class CheckpointActor final : public BlockingService {
 public:
  CheckpointActor(Place place, Path directory, const CheckpointDirectoryOptions& options)
      : BlockingService(std::move(place), "checkpoints", Role::sink, 1),
        directory_(std::move(directory)),
        keep_(options.keep) {}

  void save(Checkpoint checkpoint, Reply<void>& reply) {
    std::int64_t bytes = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) bytes += total_bytes({&tensor, 1});
    held_bytes_ += bytes;
    const std::shared_ptr<void> counted(
        nullptr, [self = shared(*this), bytes](void*) { self->held_bytes_ -= bytes; });
    request(reply, [this, checkpoint = std::move(checkpoint), counted] {
      try {
        host()->component<CheckpointSavers>().save(scheduler().files(), 0, directory_, checkpoint,
                                                   keep_);
      } catch (...) {
        report_failed_write(emergency::error_from([&] {
          return Error::blame(fmt::format("checkpoints \"{}\"", path()), std::current_exception());
        }));
        throw;
      }
    });
  }

  void load(Reply<LatestCheckpoint>& reply) {
    request(reply, [this] {
      LatestCheckpoint latest;
      latest.checkpoint = load_from_series(scheduler().files(), directory_, latest.skipped);
      if (!latest.checkpoint) return latest;
      const std::shared_ptr<Ledger> ledger = make_ledger();
      for (const auto& [name, tensor] : latest.checkpoint->tensors)
        try_charge(tensor, ledger.get(), {name});
      return latest;
    });
  }

 private:
  template <class T, class Work>
  void request(Reply<T>& reply, Work work) {
    const RequestId id = reply.id();
    send<BlockingService>(*this, Request{id, answering(reply, std::move(work))});
  }

  void add_details(ActorSnapshot& snapshot) const override {
    snapshot.bytes = held_bytes_;
    if (is_busy()) snapshot.waiting_for.emplace_back("the disk");
  }

  void start(int /*lane*/, ActionPtr work) override { scheduler().run_blocking(std::move(work)); }

  Path directory_;
  int keep_;
  std::atomic<std::int64_t> held_bytes_ = 0;
};

}  // namespace

CheckpointDirectory::CheckpointDirectory(const Parent& parent, std::filesystem::path directory,
                                         const CheckpointDirectoryOptions& options) {
  if (directory.empty() || options.keep < 1)
    fail(Errc::invalid_argument, "checkpoints need a directory, and at least 1 must be kept");
  if (const Location location = Location::of(parent, 0, "checkpoints", options.name);
      location.is_remote()) {
    actor_ = launch<RemoteCheckpoints>(parent, options.name, location.cluster, std::move(directory),
                                       options.keep);
  } else {
    actor_ = launch<CheckpointActor>(parent, options.name, std::move(directory), options);
  }
}

void CheckpointDirectory::start_save(Checkpoint checkpoint, Reply<void>& reply) const {
  if (auto* own = dynamic_cast<CheckpointActor*>(actor_.get())) {
    own->save(std::move(checkpoint), reply);
  } else {
    static_cast<RemoteCheckpoints&>(*actor_).save(checkpoint, reply);
  }
}

void CheckpointDirectory::start_load(Reply<LatestCheckpoint>& reply) const {
  if (auto* own = dynamic_cast<CheckpointActor*>(actor_.get())) {
    own->load(reply);
  } else {
    static_cast<RemoteCheckpoints&>(*actor_).load(reply);
  }
}

void CheckpointDirectory::save(Checkpoint checkpoint) const {
  block<void>(*actor_, "save", [&](auto& reply) { start_save(std::move(checkpoint), reply); });
}

LatestCheckpoint CheckpointDirectory::load_latest() const {
  return block<LatestCheckpoint>(*actor_, "load_latest", [&](auto& reply) { start_load(reply); });
}

}  // namespace troupe
