#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "data_facts.hpp"
#include "setup.hpp"
#include "trainer.hpp"

namespace troupe::cli {
namespace {

int train_on_rank(const TrainOptions& options, const Runtime& runtime, const Cluster& cluster) {
  Dataset data;
  TrainSettings settings;
  JobRunner runner(runtime, cluster, options.logdir, "train",
                   [&](const std::optional<Metadata>& saved, const Checkpoint* /*checkpoint*/) {
                     const DatasetOptions reading = TrainSettings::dataset_options(options, saved);
                     data = load_dataset(options.data.value_or(fashion_mnist_directory()), reading);
                     require_classes(data);
                     settings = TrainSettings::from(options, data, reading.seed, saved);
                   });
  for (const std::string& line : describe_use(data)) runner.progress().say(printable(line));
  const TrainingStatus result = train_network(runtime, cluster, options, settings, data, runner);
  const Score score = score_of(result, data);

  const int status = runner.finish(result.step);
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
                                 {"logdir", runner.directory().path().string()}};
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
