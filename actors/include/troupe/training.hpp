#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/checkpoint_directory.hpp>
#include <troupe/optim.hpp>
#include <troupe/pipeline.hpp>
#include <troupe/runtime.hpp>
#include <troupe/session.hpp>
#include <troupe/summary_writer.hpp>
#include <troupe/supervisor.hpp>

namespace troupe {
namespace detail {
class TrainingLoop;
}

/// What a `Training` minimises, and what else it computes. Each worker takes some rows of a batch,
/// so `inputs` must leave their first dimension open.
struct Objective {
  std::vector<Value> inputs{};  ///< One for each tensor of a batch.
  Value loss{};                 ///< A floating-point mean over the rows.
  /// Means over the rows of the validation set, by the tags that they are logged under.
  std::map<std::string, Value> metrics{};
  /// Updates such as `BatchNorm::Training::update`. They run once in each step, on the rows of the
  /// first worker.
  std::vector<Value> updates{};
  /// Summaries that are computed on the first worker's rows, and logged, every `log_every` steps.
  Value summaries{};
  /// An i64 scalar input for a `RandomKey`. It is fed a different number for each step and worker.
  Value draw{};
};

/// How far a `Training` has got.
struct TrainingStatus {
  std::int64_t step = 0;               ///< Steps taken, including those before any resume.
  std::int64_t epoch = 0;              ///< Epochs completed.
  std::int64_t row = 0;                ///< Rows of the current epoch that have been trained on.
  std::int64_t resumed_from_step = 0;  ///< The step of the checkpoint that was restored, or 0.
  /// Why each checkpoint that is newer than the restored one could not be used.
  std::vector<Error> skipped_checkpoints{};
  double loss = 0;                          ///< The mean loss of the latest rows.
  std::map<std::string, double> metrics{};  ///< The results of the latest validation.
  double rows_per_second = 0;  ///< Since this run started, without the time between epochs.
  std::int64_t restarts = 0;   ///< How often workers have been restarted.
};

/// Training waits while a hook runs. An exception from a hook ends the run.
using TrainingHook = Callback<void(const TrainingStatus&)>;

struct TrainingOptions {
  optim::Rule optimizer = optim::Adam{};
  /// See `optim::clip_by_global_norm`. By default, gradients are not clipped.
  std::optional<double> max_gradient_norm{};
  /// `epochs` and `max_steps` are totals, which include what was done before a resume. Training
  /// ends at whichever is reached first, so raise `epochs` when you set `max_steps`.
  std::int64_t epochs = 1;
  std::optional<std::int64_t> max_steps{};
  /// Each worker takes a share of every batch. The workers' gradients are added in a fixed order,
  /// so the weights do not depend on timing.
  int workers = 1;
  /// Has each worker apply its own gradients as soon as it has them, in place of that sum.
  bool async = false;
  /// On a GPU one worker is fastest, since the gradients of several are added up through the host.
  Device device{};
  /// The batches for `Objective::metrics`, which are computed after each epoch and at the end.
  std::optional<Pipeline> validation{};

  /// The directory for event files and for `checkpoints/`. If it is empty, nothing is written. If
  /// another job is running there, `run` fails with `Errc::already_exists`.
  std::filesystem::path logdir{};
  std::int64_t log_every = 20;  ///< In steps. At least 1.
  /// In steps, or 0 for none. A checkpoint is always written after each epoch and at the end.
  std::int64_t checkpoint_every = 0;
  int keep_checkpoints = 3;  ///< How many of the newest checkpoints are kept. At least 1.
  /// Saved in each checkpoint. "epoch", "row" and keys that start with "training." are reserved.
  Metadata metadata{};
  /// If you have already called `load_latest` on `logdir/checkpoints`, for example to build the
  /// model from the checkpoint's metadata, move the result here. The job then starts from it, and
  /// does not read the directory again. Hold a `LogDirectoryLock` from before your read, so that no
  /// other job saves in between. In a `Cluster`, all ranks start from what rank 0 gives.
  std::optional<LatestCheckpoint> resume_from{};

  TrainingHook on_start{};  ///< Called before the first step, once any checkpoint is restored.
  TrainingHook after_step{};
  TrainingHook after_epoch{};  ///< Called after the epoch's validation.
  /// The job's name, the limit on its workers' restarts, and so on. A restarted worker computes its
  /// rows again. Set the fields one by one, since assigning the whole struct loses this default.
  SupervisorOptions supervisor{.name = "training"};
};

/// A training loop for supervised learning. It restores the newest checkpoint if there is one, and
/// then trains, logs, validates and saves. Copies refer to the same job and may be used from any
/// thread. Dropping the last copy stops the job.
class Training {
 public:
  /// The job trains the trainable variables of `graph`, and saves all its variables. It adds the
  /// optimizer to `graph`, in the scope "optimizer". Pass N of `batches` is epoch N.
  Training(const Parent& parent, const Graph& graph, Objective objective, const Pipeline& batches,
           TrainingOptions options = {});

  /// Runs the job, and completes when the last checkpoint is written and the logs are flushed. It
  /// can be called only once. Cancelling it stops the workers at once, with no further checkpoint.
  template <CompletionFor<TrainingStatus> Token = DefaultToken>
  auto async_run(Token&& token = {}) const {
    return detail::initiate<TrainingStatus>(
        endpoint(), "run", [self = *this](auto& reply) { self.start_run(reply); },
        std::forward<Token>(token));
  }
  TrainingStatus run() const;

  /// Makes `run` end normally after the current step, without waiting for another batch. The job
  /// still saves and validates.
  void request_stop() const noexcept;

  /// The session that has the weights, for use in hooks and after the run.
  const Session& session() const noexcept;
  /// The job's writer, for hooks to log to. On rank N of a `Cluster`, other than 0, it writes the
  /// run `rank-N`. Throws `Errc::invalid_argument` if there is no `logdir`.
  const SummaryWriter& logs() const;

 private:
  std::shared_ptr<detail::Endpoint> endpoint() const;
  void start_run(detail::Reply<TrainingStatus>& reply) const;

  std::shared_ptr<detail::TrainingLoop> loop_;
  Supervisor root_;  // Destroyed first, so that the workers stop before their state is destroyed.
};

}  // namespace troupe
