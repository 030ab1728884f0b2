#include "actors/jobs/training/supervised_job.hpp"

#include <charconv>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/services/checkpoints/remote_checkpoints.hpp"
#include "actors/services/summary/log_locks.hpp"

namespace troupe::detail {
namespace {

/// The job's own supervisor has the user's name and event handler.
SupervisorOptions renamed(SupervisorOptions options, const char* name) {
  options.name = name;
  options.on_event = nullptr;
  return options;
}

/// The workers' strategy must not reach the leader, and their giving up must end it.
SupervisorOptions team_options(const SupervisorOptions& options) {
  return {.max_restarts = 0, .stop_deadline = options.stop_deadline, .name = "team"};
}

}  // namespace

SupervisedJob::SupervisedJob(const Supervisor& home, const SupervisorOptions& options,
                             const std::filesystem::path& logdir, int keep_checkpoints)
    : team_(home.start_supervisor(team_options(options), Restart::temporary)),
      workers_(team_.start_supervisor(renamed(options, "workers"))),
      clock_(host_of(home)->clock),
      ranks_(Channel::next(*host_of(home), options.name)) {
  if (logdir.empty()) return;
  logs_ = SummaryWriter(home, logdir, {.rank = 0});
  hooks_logs_ = is_chief() ? *logs_ : logs_->run(fmt::format("rank-{}", ranks_->rank()));
  if (!is_chief()) return;
  logdir_ = logdir;
  checkpoints_ = CheckpointDirectory(home, logdir / "checkpoints", {.keep = keep_checkpoints});
}

std::shared_ptr<Endpoint> SupervisedJob::endpoint() const { return SupervisorActor::of(team_); }

const SummaryWriter& SupervisedJob::logs() const {
  if (!logs_) fail(Errc::invalid_argument, "there is no logdir");
  return *hooks_logs_;
}

void SupervisedJob::run(const char* leader, Supervisor home, Reply<void> reply) {
  const std::shared_ptr<SupervisedJob> self = shared_from_this();
  try {
    if (started_.exchange(true)) fail(Errc::closed, "it can be run only once");
    team_.start(leader, [self](const Worker& worker) { return self->lead_and_stop(worker); },
                {.restart = Restart::temporary});
  } catch (...) {
    reply.fail(std::current_exception());
    return;
  }
  const RequestId id = reply.id();
  // However the wait ends, a withdrawal included, no hook may be running when the caller hears.
  auto joined = [self, home = std::optional(std::move(home)), reply = std::move(reply)](
                    std::exception_ptr error, std::monostate) mutable {
    if (!error) error = cancelled_error();
    if (!self->is_finished_ && self->ranks_) {
      ClusterActor& cluster = self->ranks_->cluster();
      cluster.stop_job(error);
      error = cluster.cause();
    }
    auto stopped = [self, home = std::move(home), reply = std::move(reply),
                    error](auto&&...) mutable {
      home.reset();  // Or the caller's own handle might not be the last, which waits as it goes.
      {
        const std::lock_guard lock(self->holds_mutex_);
        self->holds_ = {};
      }
      // A worker that crashes as it stops undoes nothing.
      reply.answer(self->is_finished_ ? nullptr : error, {});
    };
    SupervisorActor::of(self->team_)->stop(make_reply<void>(std::move(stopped)));
  };
  send(*SupervisorActor::of(team_), SupervisorActor::Join{make_reply<void>(std::move(joined), id)});
}

Task<> SupervisedJob::lead_and_stop(Worker leader) {
  struct StopTeam {
    const Supervisor& team;
    ~StopTeam() { team.request_stop(); }
  };
  const StopTeam however_it_ends{team_};
  if (!logdir_.empty()) co_await lock_logdir(leader);
  co_await lead();
  is_finished_ = true;
}

Task<> SupervisedJob::lock_logdir(Worker leader) {
  const std::shared_ptr<Host> host = host_of(team_);
  Holds holds{host->component<LogLocks>().claim(logdir_), nullptr};
  const auto lock_file = [host, logdir = logdir_] {
    return host->component<LogLocks>().lock(host->scheduler->files(), logdir);
  };
  holds.file_lock = co_await leader.async_run_blocking(lock_file);
  const std::lock_guard lock(holds_mutex_);
  holds_ = std::move(holds);
}

Task<LatestCheckpoint> SupervisedJob::load_latest() {
  LatestCheckpoint latest;
  if (checkpoints_) latest = co_await checkpoints_->async_load_latest();
  if (!ranks_) co_return latest;
  const Payload given = co_await ranks_->broadcast(payload_of(latest));
  co_return latest_checkpoint_in(given);
}

Task<std::int64_t> SupervisedJob::flush_all_ranks() {
  if (logs_) co_await logs_->async_flush();
  const Tensor own = scalar(workers_.restarts());
  if (!ranks_) co_return own.item<std::int64_t>();
  const Tensor all = co_await ranks_->all_reduce(own, ReduceOp::sum);
  co_return all.item<std::int64_t>();
}

Task<> SupervisedJob::begin_saving(Checkpoint checkpoint, VariableStore store,
                                   std::vector<Variable> variables) {
  co_await finish_saving();
  // Otherwise a power cut could leave a checkpoint ahead of the logs, and a gap in the curves.
  co_await logs_->async_sync();
  NamedTensors snapshot = co_await store.async_snapshot(std::move(variables));
  checkpoint.tensors.merge(snapshot);
  saving_ = Queue(team_, {.name = "saving"});
  std::shared_ptr<void> file_lock;  // The save may outlast a run that fails or is cancelled.
  {
    const std::lock_guard lock(holds_mutex_);
    file_lock = holds_.file_lock;
  }
  checkpoints_->async_save(std::move(checkpoint), [ended = *saving_, held = std::move(file_lock)](
                                                      std::exception_ptr error) mutable {
    held.reset();
    ended.close(std::move(error));
  });
}

Task<> SupervisedJob::finish_saving() {
  if (!saving_) co_return;
  try {
    co_await saving_->async_pop();
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;
  }
  saving_.reset();
}

std::int64_t metadata_count(const Checkpoint& checkpoint, const char* key, const char* job) {
  const auto found = checkpoint.metadata.find(key);
  const std::string text = found == checkpoint.metadata.end() ? "" : found->second;
  std::int64_t value = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ptr !=
          text.data() + text.size() ||
      value < 0) {
    fail(Errc::bad_format, "the checkpoint of step {} is not of {}: it has no number as its \"{}\"",
         checkpoint.step, job, key);
  }
  return value;
}

}  // namespace troupe::detail
