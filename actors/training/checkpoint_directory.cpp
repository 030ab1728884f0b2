#include <troupe/checkpoint_directory.hpp>

#include <deque>

#include "actors/supervision/service.hpp"
#include "engine/tensor/access.hpp"
#include "io/safetensors/checkpoint_series.hpp"

namespace troupe {
namespace {

using namespace detail;

// Requests go to the file thread one at a time, in order of arrival, and can be withdrawn until
// then. A Stop lets the earlier ones finish.
struct Request {
  RequestId id;
  ActionPtr work;  // It holds the reply.
};
struct Done {};

class CheckpointActor final : public Service {
 public:
  CheckpointActor(Place place, Path directory, const CheckpointDirectoryOptions& options)
      : Service(std::move(place), "checkpoints", Role::sink),
        directory_(std::move(directory)),
        keep_(options.keep) {
    if (directory_.empty() || keep_ < 1) {
      fail(Errc::invalid_argument, "checkpoints need a directory, and at least 1 must be kept");
    }
  }

  void save(Checkpoint checkpoint, Reply<void>& reply) {
    std::int64_t bytes = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) bytes += total_bytes({&tensor, 1});
    held_bytes_ += bytes;
    const std::shared_ptr<void> counted(
        nullptr, [self = shared(*this), bytes](void*) { self->held_bytes_ -= bytes; });
    request(reply, [this, checkpoint = std::move(checkpoint), counted] {
      try {
        save_to_series(scheduler().files(), directory_, checkpoint, keep_);
      } catch (...) {
        report_loss(
            Error::blame(fmt::format("checkpoints \"{}\"", path()), std::current_exception()));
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
        TensorAccess::adopt(tensor, ledger.get(), {name});
      return latest;
    });
  }

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  void on(Request& message) {
    if (!stopped_) waiting_.push_back(std::move(message));
    advance();
  }

  void on(Done& /*message*/) {
    busy_ = false;
    advance();
  }

  void on(Withdraw& message) {
    std::erase_if(waiting_, [&](const Request& request) { return request.id == message.id; });
  }

  void on(Stop& message) {
    stopped_ = true;
    stop_replies_.push_back(std::move(message.reply));
    advance();
  }

 private:
  template <class T, class Work>
  void request(Reply<T>& reply, Work work) {
    const RequestId id = reply.id();
    send(*this, Request{id, answering(reply, std::move(work))});
  }

  void add_details(ActorSnapshot& snapshot) const override {
    snapshot.bytes = held_bytes_;
    if (busy_) snapshot.waiting_for.emplace_back("the disk");
  }

  void advance() {
    while (!busy_ && !waiting_.empty()) {
      const ActionPtr work = std::move(waiting_.front().work);
      waiting_.pop_front();
      try {
        scheduler().run_blocking(make_action([self = shared(*this), work] {
          work->run();
          send(*self, Done{});
        }));
        busy_ = true;
      } catch (...) {  // The file thread could not start. A late checkpoint beats a lost one.
        work->run();
      }
    }
    if (busy_) return;
    for (Reply<void>& reply : std::exchange(stop_replies_, {})) reply.succeed();
  }

  Path directory_;
  int keep_;
  std::deque<Request> waiting_;
  std::vector<Reply<void>> stop_replies_;
  std::atomic<std::int64_t> held_bytes_ = 0;
  std::atomic<bool> busy_ = false;
  bool stopped_ = false;
};

}  // namespace

CheckpointDirectory::CheckpointDirectory(const Parent& parent, std::filesystem::path directory,
                                         const CheckpointDirectoryOptions& options)
    : actor_(launch<CheckpointActor>(parent, options.name, std::move(directory), options)) {}

void CheckpointDirectory::start_save(Checkpoint checkpoint, Reply<void>& reply) const {
  static_cast<CheckpointActor&>(*actor_).save(std::move(checkpoint), reply);
}

void CheckpointDirectory::start_load(Reply<LatestCheckpoint>& reply) const {
  static_cast<CheckpointActor&>(*actor_).load(reply);
}

void CheckpointDirectory::save(Checkpoint checkpoint) const {
  block<void>(*actor_, "save", [&](auto& reply) { start_save(std::move(checkpoint), reply); });
}

LatestCheckpoint CheckpointDirectory::load_latest() const {
  return block<LatestCheckpoint>(*actor_, "load_latest", [&](auto& reply) { start_load(reply); });
}

}  // namespace troupe
