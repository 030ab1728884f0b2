#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <troupe/checkpoint_directory.hpp>

#include "data_facts.hpp"
#include "setup.hpp"
#include "trainer.hpp"

namespace troupe::cli {
namespace {

/// The checkpoint that the run would resume from. It creates nothing.
std::optional<Checkpoint> peek_at_checkpoint(const TrainOptions& options, const Runtime& runtime,
                                             const Cluster& cluster) {
  const std::filesystem::path directory = options.logdir / "checkpoints";
  std::error_code ignored;
  const bool is_there =
      !options.logdir.empty() && std::filesystem::is_directory(directory, ignored);
  if (cluster.broadcast(scalar(is_there ? 1 : 0), 0).item<int>() == 0) return std::nullopt;
  return CheckpointDirectory(runtime, directory).load_latest().checkpoint;
}

int train_on_rank(const TrainOptions& options, const Runtime& runtime, const Cluster& cluster) {
  TrainOptions settled = options;
  const Dataset data = from_input([&] {
    settled.reading = Job::reading(options, peek_at_checkpoint(options, runtime, cluster));
    return load_dataset(options.data.value_or(fashion_mnist_directory()), settled.reading);
  });
  require_classes(data);
  // Until here there is nothing to save, and a signal ends a long read at once.
  const std::atomic<int>& received_signal = catch_stop_signals();
  settled.logdir =
      path_of_first_rank(cluster, [&] { return prepare_log_directory(options.logdir, "train"); });
  const LogDirectoryLock lock = lock_log_directory(runtime, cluster, settled.logdir);
  const Job job = from_input([&] {
    return Job::from(
        settled, data,
        CheckpointDirectory(runtime, settled.logdir / "checkpoints").load_latest().checkpoint);
  });

  Progress progress(cluster.rank() != 0);
  progress.say("logging to " + shell_path(settled.logdir));
  for (const std::string& line : describe_use(data)) progress.say(printable(line));
  const TrainingStatus result =
      train_network(runtime, cluster, settled, job, data, progress, received_signal);
  const Score score = score_of(result, data);

  const int status = say_goodbye(progress, settled.logdir, result.step,
                                 signal_of_any_rank(cluster, received_signal));
  if (cluster.rank() != 0) return status;
  if (options.json) {
    nlohmann::ordered_json facts{{"steps", result.step},
                                 {"resumed_from_step", result.resumed_from_step},
                                 {"loss", result.metrics.at(test_loss)},
                                 {"task", task_name(data.labels)},
                                 {"accuracy", nullptr},
                                 {"rmse", nullptr},
                                 {"train_rows", data.train.size()},
                                 {"test_rows", data.test.size()},
                                 {"skipped_records", data.skipped},
                                 {"samples_per_second", result.rows_per_second},
                                 {"restarts", result.restarts},
                                 {"ranks", cluster.size()},
                                 {"logdir", settled.logdir.string()}};
    facts[score.name] = score.value;
    facts.update(json_of_use(data));
    print_json(facts);
  } else {
    print_result(fmt::format("test {} after {} steps", score.text(), result.step));
  }
  return status;
}

}  // namespace

int train(const TrainOptions& options) {
  return on_all_ranks(options, std::bind_front(train_on_rank, options));
}

}  // namespace troupe::cli
