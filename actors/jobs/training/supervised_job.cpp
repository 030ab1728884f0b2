#include "actors/jobs/training/supervised_job.hpp"

#include "actors/core/supervision/supervisor_actor.hpp"

namespace troupe::detail {
namespace {

/// It allows no restart, so the run fails when the workers' supervisor gives up. Being a level
/// above the workers also keeps a strategy such as `one_for_all` from restarting the coordinator.
SupervisorOptions run_supervisor_options(const SupervisorOptions& options) {
  return {.max_restarts = 0, .stop_deadline = options.stop_deadline, .name = "team"};
}

/// The user's options, less the name and the event handler, which the root has.
SupervisorOptions worker_supervisor_options(SupervisorOptions options) {
  options.name = "workers";
  options.on_event = nullptr;
  return options;
}

std::optional<SummaryWriter> open_job_logs(const Supervisor& root,
                                           const std::filesystem::path& logdir) {
  if (logdir.empty()) return std::nullopt;
  return SummaryWriter(root, logdir, {.rank = 0});
}

std::optional<CheckpointDirectory> open_checkpoints(const Supervisor& root,
                                                    const std::filesystem::path& logdir, int keep) {
  if (logdir.empty()) return std::nullopt;
  return CheckpointDirectory(root, logdir / "checkpoints", {.keep = keep});
}

}  // namespace

SupervisedJob::SupervisedJob(const Supervisor& root, const SupervisorOptions& options,
                             const std::filesystem::path& logdir, int keep_checkpoints,
                             std::optional<LatestCheckpoint> resume_from)
    : run_supervisor_(root.start_supervisor(run_supervisor_options(options), Restart::temporary)),
      worker_supervisor_(run_supervisor_.start_supervisor(worker_supervisor_options(options))),
      clock_(host_of(root)->clock),
      ranks_(Channel::next(*host_of(root), options.name)),
      logs_(open_job_logs(root, logdir)),
      hook_logs_(open_hook_logs()),
      checkpointer_(run_supervisor_,
                    is_chief() ? open_checkpoints(root, logdir, keep_checkpoints) : std::nullopt,
                    std::move(resume_from), lock_, ranks_),
      logdir_(is_chief() ? logdir : std::filesystem::path()) {}

std::optional<SummaryWriter> SupervisedJob::open_hook_logs() const {
  if (!logs_ || is_chief()) return logs_;
  return logs_->run(fmt::format("rank-{}", ranks_->rank()));
}

std::shared_ptr<Endpoint> SupervisedJob::endpoint() const {
  return SupervisorActor::of(run_supervisor_);
}

const SummaryWriter& SupervisedJob::logs() const {
  if (!hook_logs_) fail(Errc::invalid_argument, "there is no logdir");
  return *hook_logs_;
}

void SupervisedJob::run(const char* coordinator_name, Supervisor root, Reply<void> reply) {
  const std::shared_ptr<SupervisedJob> self = shared_from_this();
  try {
    if (started_.exchange(true)) fail(Errc::closed, "it can be run only once");
    run_supervisor_.start(coordinator_name,
                          [self](const Worker& worker) { return self->run_coordinator(worker); },
                          {.restart = Restart::temporary});
  } catch (...) {
    reply.fail(std::current_exception());
    return;
  }
  const RequestId id = reply.id();
  // The join also ends when the caller cancels, while a hook may still be running. So the answer
  // always waits for a stop of the supervisor as well.
  auto joined = [self, root = std::optional(std::move(root)), reply = std::move(reply)](
                    std::exception_ptr error, std::monostate) mutable {
    if (!error) error = cancelled_error();
    if (!self->has_succeeded_ && self->ranks_) {
      ClusterActor& cluster = self->ranks_->cluster();
      cluster.stop_job(error);
      error = cluster.cause();
    }
    auto stopped = [self, root = std::move(root), reply = std::move(reply),
                    error](auto&&...) mutable {
      // Dropping the last handle to the root waits for the tree to stop. This handle goes before
      // the answer, so that the caller's own handle is the one that waits.
      root.reset();
      self->lock_.release();
      // A run that has done its work succeeds, even if a worker then crashes while it stops.
      reply.answer(self->has_succeeded_ ? nullptr : error, {});
    };
    SupervisorActor::of(self->run_supervisor_)->stop(make_reply<void>(std::move(stopped)));
  };
  send(*SupervisorActor::of(run_supervisor_),
       SupervisorActor::Join{make_reply<void>(std::move(joined), id)});
}

Task<> SupervisedJob::run_coordinator(Worker self) {
  struct StopOnExit {
    const Supervisor& supervisor;
    ~StopOnExit() { supervisor.request_stop(); }
  };
  const StopOnExit stop_on_exit{run_supervisor_};
  if (!logdir_.empty()) co_await lock_.acquire(self, logdir_);
  co_await coordinate(self);
  has_succeeded_ = true;
}

Task<std::int64_t> SupervisedJob::flush_and_count_restarts() {
  if (logs_) co_await logs_->async_flush();
  const Tensor own = scalar(worker_supervisor_.restarts());
  if (!ranks_) co_return own.item<std::int64_t>();
  const Tensor all = co_await ranks_->all_reduce(own, ReduceOp::sum);
  co_return all.item<std::int64_t>();
}

}  // namespace troupe::detail
