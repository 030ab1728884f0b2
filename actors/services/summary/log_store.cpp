#include "actors/services/summary/log_store.hpp"

#include <set>

#include "actors/net/proxy.hpp"
#include "io/events/event_directories.hpp"

namespace troupe::detail {
namespace {

constexpr const char* log_handler_name = "log directories";

class DiskLogStore final : public LogStore {
 public:
  DiskLogStore(std::shared_ptr<Host> host, Path directory, std::string suffix = {})
      : host_(std::move(host)), directory_(std::move(directory)), suffix_(std::move(suffix)) {}

  void write(Batch batch, std::function<void(Written)> done) override {
    const auto held = std::allocate_shared<Batch>(emergency::Allocator<Batch>(), std::move(batch));
    try {
      host_->scheduler->run_blocking(
          make_action([this, self = shared_from_this(), held, done,
                       now = host_->clock->wall_time()] { done(append(*held, now)); }));
    } catch (...) {  // The file thread could not start.
      done(Written::failure(*held, std::current_exception()));
    }
  }

  void sync(Reply<void>& reply) override {
    const ActionPtr work = answering(reply, [this, self = shared_from_this()] {
      for (; !unsynced_.empty(); unsynced_.erase(unsynced_.begin()))
        files_.at(*unsynced_.begin()).sync();
    });
    try {
      host_->scheduler->run_blocking(work);
    } catch (...) {  // The file thread has never started, so there is no file.
      work->run();
    }
  }

 private:
  Written append(const Batch& batch, WallTime now) {
    Written result;
    for (const auto& [run, buffer] : batch) {
      Bytes rest = bytes_of(buffer.records);
      try {
        EventFile& file =
            files_
                .try_emplace(run, host_->scheduler->files(), host_->component<EventDirectories>(),
                             run.empty() ? directory_ : directory_ / run, suffix_)
                .first->second;
        unsynced_.insert(run);
        file.append(rest, now);
      } catch (...) {
        if (!result.error) result.error = std::current_exception();
        result.lost_events +=
            buffer.ends.end() -
            std::ranges::upper_bound(buffer.ends, std::ssize(buffer.records) - std::ssize(rest));
      }
    }
    return result;
  }

  std::shared_ptr<Host> host_;
  Path directory_;
  std::string suffix_;
  // Only the file thread uses these two. Their keys are the names of runs.
  std::map<std::string, EventFile> files_;
  std::set<std::string> unsynced_;
};

// A store on another rank. It sends three kinds of request:
// - Write. The texts are the writer's name, the directory, and then the name and the records of
//   each run. There is one tensor for each run, with its `Buffer::ends`. If events are lost, the
//   answer has the error and their number.
// - Sync. The texts are the writer's name and the directory.
// - Close. The only text is the writer's name.
class RemoteLogStore final : public LogStore {
 public:
  RemoteLogStore(std::shared_ptr<ClusterActor> cluster, Path directory, int rank)
      : cluster_(std::move(cluster)), directory_(std::move(directory)), rank_(rank) {}

  void write(Batch batch, std::function<void(Written)> done) override {
    const std::int64_t events = Written::failure(batch, nullptr).lost_events;
    Payload request{.texts = {name_, directory_}};
    for (auto& [run, buffer] : batch) {
      request.texts.push_back(run);
      request.texts.push_back(std::move(buffer.records));
      request.tensors.push_back(tensor(buffer.ends, {std::ssize(buffer.ends)}));
    }
    call(std::move(request), make_reply<Payload>([done = std::move(done), events](
                                                     std::exception_ptr error, Payload loss) {
           if (error) return done({std::move(error), events});
           done(loss.errors.empty() ? Written() : Written{loss.errors[0], loss.numbers[0]});
         }));
  }

  void sync(Reply<void>& reply) override {
    call({.texts = {name_, directory_}}, awaiting_receipt(reply));
  }
  void close() override { call({.texts = {name_}}, {}); }

 private:
  void call(Payload request, Reply<Payload> reply) {
    send(*cluster_, Call{rank_, log_handler_name, std::move(request), caller_, std::move(reply)});
  }

  std::shared_ptr<ClusterActor> cluster_;
  Path directory_;
  int rank_;
  std::string name_ = cluster_->next_name("writer");
  std::shared_ptr<Caller> caller_ = std::make_shared<Caller>();
};

/// The stores that other ranks' writers keep open, by the writer's rank and its name there.
using RemoteWriters = std::map<std::pair<int, std::string>, std::shared_ptr<LogStore>>;

/// Answers a request from a `RemoteLogStore`. It runs inside the cluster actor.
void serve_remote_writer(const std::shared_ptr<Host>& host, RemoteWriters& in_use, int caller,
                         Payload& request, Reply<Payload>& reply) {
  const std::pair writer{caller, request.texts.at(0)};
  if (request.texts.size() == 1) {
    in_use.erase(writer);
    return;
  }
  const std::shared_ptr<LogStore> store =
      host->component<LogDirectories>().store_for(host, request.texts[1]);
  if (request.tensors.empty()) {
    Reply<void> synced = giving_receipt(reply);
    store->sync(synced);
    return;
  }
  in_use[writer] = store;
  LogStore::Batch batch;
  for (auto text = request.texts.begin() + 2; const Tensor& ends : request.tensors) {
    const std::span<const std::int64_t> values = ends.values<std::int64_t>();
    batch[text[0]] = {std::move(text[1]), {values.begin(), values.end()}};
    text += 2;
  }
  store->write(std::move(batch), [answer = std::make_shared<Reply<Payload>>(std::move(reply))](
                                     LogStore::Written written) {
    answer->succeed(written.error
                        ? Payload{.numbers = {written.lost_events}, .errors = {written.error}}
                        : Payload());
  });
}

}  // namespace

LogStore::Written LogStore::Written::failure(const Batch& batch, std::exception_ptr error) {
  Written result{std::move(error)};
  for (const auto& [run, buffer] : batch) result.lost_events += std::ssize(buffer.ends);
  return result;
}

std::shared_ptr<LogStore> LogStore::open(const std::shared_ptr<Host>& host, const Path& directory,
                                         int rank, std::string suffix) {
  const std::shared_ptr<ClusterActor> job = cluster_of_several(*host);
  if (job && !suffix.empty())
    fail(Errc::invalid_argument,
         "the writers of a cluster share their files, so none can name them");
  if (job && job->rank() != rank) return std::make_shared<RemoteLogStore>(job, directory, rank);
  if (job) return host->component<LogDirectories>().store_for(host, directory);
  return std::make_shared<DiskLogStore>(host, directory, std::move(suffix));
}

std::shared_ptr<LogStore> LogDirectories::store_for(const std::shared_ptr<Host>& host,
                                                    const Path& directory) {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<LogStore>& known = stores_[(directory / "").lexically_normal()];
  std::shared_ptr<LogStore> store = known.lock();
  if (!store) known = store = std::make_shared<DiskLogStore>(host, directory);
  return store;
}

void offer_log_directories(ClusterActor& cluster) {
  const auto serve = [&cluster, in_use = std::make_shared<RemoteWriters>()](
                         int caller, Payload& request, Reply<Payload>& reply) {
    serve_remote_writer(cluster.host(), *in_use, caller, request, reply);
  };
  send(cluster, ClusterActor::Offer{log_handler_name, {serve}});
}

}  // namespace troupe::detail
