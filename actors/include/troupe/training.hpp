#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/checkpoint.hpp>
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

/// What to train for. Workers each take some rows of a batch, so `inputs` must leave their first
/// dimension open.
struct Objective {
  std::vector<Value> inputs;  ///< One for each tensor of a batch.
  Value loss;                 ///< A floating-point mean over the rows.
  /// Means over the rows of the validation set, by the tags that they are logged under.
  std::map<std::string, Value> metrics;
  /// Run with the first worker's rows of each step, as `BatchNorm::Training::update` is.
  std::vector<Value> updates;
  /// Fetched with the first worker's rows, and logged, every `log_every` steps.
  Value summaries;
  /// An i64 scalar input for `RandomKey`, fed another number for each step and worker.
  Value draw;
};

struct TrainingStatus {
  std::int64_t step = 0;                   ///< How many have been taken, over all resumes.
  std::int64_t epoch = 0;                  ///< How many are complete.
  std::int64_t row = 0;                    ///< How many rows of the next one have gone by.
  std::int64_t resumed_from_step = 0;      ///< That of the checkpoint that it restored, or 0.
  std::vector<Error> skipped_checkpoints;  ///< Why each newer one could not be used.
  double loss = 0;                         ///< Of the latest rows.
  std::map<std::string, double> metrics;   ///< Of the latest validation.
  double rows_per_second = 0;              ///< Since it started, without the time between epochs.
  std::int64_t restarts = 0;               ///< Of workers.
};

/// Training waits for a hook. What one throws ends the run.
using TrainingHook = Callback<void(const TrainingStatus&)>;

struct TrainingOptions {
  optim::Rule optimizer = optim::Adam{};
  /// See `optim::clip_by_global_norm`. By default, no limit.
  std::optional<double> max_gradient_norm;
  /// This and `max_steps` count over all resumes. Training ends at the first to be reached, so
  /// raise `epochs` when you set `max_steps`.
  std::int64_t epochs = 1;
  std::optional<std::int64_t> max_steps;
  /// Their gradients are added in a fixed order, so the weights do not depend on timing.
  int workers = 1;
  bool async = false;  ///< Each worker commits its own updates instead.
  /// On a GPU one worker is fastest, since the gradients of several are added up through the host.
  Device device;
  /// Batches for `Objective::metrics`, gone through after each epoch and at the end.
  std::optional<Pipeline> validation;

  /// For event files, and for `checkpoints/`. If it is empty, nothing is written. While another
  /// job runs there, `run` fails with `Errc::already_exists`.
  std::filesystem::path logdir;
  std::int64_t log_every = 20;        ///< In steps. At least 1.
  std::int64_t checkpoint_every = 0;  ///< In steps, besides one after each epoch and at the end.
  int keep_checkpoints = 3;           ///< How many of the newest stay. At least 1.
  /// Saved in each checkpoint. "epoch", "row" and keys that start with "training." are reserved.
  Metadata metadata;

  TrainingHook on_start;  ///< After restoring.
  TrainingHook after_step;
  TrainingHook after_epoch;  ///< After validating.
  /// The name, the limit on workers' restarts and so on. A restarted worker does its rows again.
  /// Assigning all of it also replaces these defaults: set its fields one by one.
  SupervisorOptions supervisor{.name = "training"};
};

/// A supervised training loop. It restores the newest checkpoint, or else initialises, and then
/// trains, logs, validates and saves. Copies refer to the same job and may be used from any thread.
/// Dropping the last stops it, as it does a supervisor.
class Training {
 public:
  /// Trains the trainable variables of `graph`, saves all of them, and puts the optimizer in its
  /// scope "optimizer". Pass N of `batches` is epoch N.
  Training(const Parent& parent, const Graph& graph, Objective objective, const Pipeline& batches,
           TrainingOptions options = {});

  /// Completes with the last checkpoint written and the logs flushed. It can be called once.
  /// Cancelling it stops the workers at once, with no further checkpoint.
  template <CompletionFor<TrainingStatus> Token = DefaultToken>
  auto async_run(Token&& token = {}) const {
    return detail::initiate<TrainingStatus>(
        endpoint(), "run", [self = *this](auto& reply) { self.start_run(reply); },
        std::forward<Token>(token));
  }
  TrainingStatus run() const;

  /// Makes `run` end normally after this step, without waiting for another batch. It still
  /// saves and validates.
  void request_stop() const noexcept;

  /// For hooks, and for using the weights afterwards.
  const Session& session() const noexcept;
  /// For hooks. On rank N of a `Cluster`, other than 0, it is the run `rank-N`. Throws
  /// `Errc::invalid_argument` if there is no `logdir`.
  const SummaryWriter& logs() const;

 private:
  std::shared_ptr<detail::Endpoint> endpoint() const;
  void start_run(detail::Reply<TrainingStatus>& reply) const;

  std::shared_ptr<detail::TrainingLoop> loop_;
  Supervisor home_;  // Goes first, so that the workers stop before what they use.
};

}  // namespace troupe
