#include "trainer.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <troupe/ops.hpp>

#include "classifier.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

constexpr std::int64_t test_batch = 250;

Objective objective_of(const Graph& graph, const Classifier& classifier) {
  const Value loss = cross_entropy(graph.scope("loss").enter(classifier.logits),
                                   graph.scope("loss").enter(classifier.labels));
  const Graph test = graph.scope("test");
  const Value is_right =
      equal(argmax(test.enter(classifier.logits), -1), test.enter(classifier.labels));
  return {.inputs = {classifier.features, classifier.labels},
          .loss = loss,
          .metrics = {{test_loss, loss}, {test_accuracy, mean(cast(is_right, f64))}}};
}

/// The first rows side by side, if they are small grey images.
Tensor contact_sheet(const Dataset& data) {
  const auto& [dtype, row] = data.features;
  if (dtype != u8 || row.rank() != 2 || std::max(row[0], row[1]) > 512) return {};
  const std::int64_t count = std::min<std::int64_t>(data.train.size(), 10);
  const Tensor images = data.train.read(0, count)[0];
  const Shape& shape = images.shape();
  return Tensor::generate<std::uint8_t>({shape[1], count * shape[2]}, [&](auto sheet) {
    auto out = sheet.begin();
    for (std::int64_t y = 0; y < shape[1]; ++y) {
      for (std::int64_t i = 0; i < count; ++i) {
        out = std::copy_n(&images.values<std::uint8_t>()[((i * shape[1]) + y) * shape[2]], shape[2],
                          out);
      }
    }
  });
}

/// What a user of the model must know: the order of its inputs, and what each output stands for.
Metadata model_metadata(const Dataset& data) {
  const auto listed = [](const std::vector<std::string>& names) {
    return nlohmann::json(names).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  Metadata metadata{{"class_names", listed(data.class_names)}};
  if (!data.feature_names.empty()) metadata["feature_names"] = listed(data.feature_names);
  return metadata;
}

}  // namespace

TrainingStatus train_classifier(const Runtime& runtime, const Cluster& cluster,
                                const TrainOptions& options, const Job& job, const Dataset& data,
                                Progress& progress, const std::atomic<int>& stop) {
  const std::string settings =
      fmt::format("{} on {}: batch {}, {}, {}, {}, seed {}", job.model, job.data, job.batch,
                  counted(std::max(job.workers, cluster.size()),
                          options.async ? "asynchronous worker" : "worker"),
                  describe_threads(runtime, cluster, options.device), runtime.isa(), job.seed);
  const Tensor sheet = contact_sheet(data);
  bool has_started = false;
  std::optional<Training> training;

  const auto on_start = [&](const TrainingStatus& status) -> Task<> {
    has_started = true;
    if (cluster.rank() != 0) co_return;
    co_await training->logs().async_text("settings", settings, status.step + 1);
    if (sheet) co_await training->logs().async_image("examples", sheet, status.step + 1);
    for (const Error& error : status.skipped_checkpoints)
      progress.say("skipping a damaged checkpoint: " + error.message());
    progress.say("training " + settings);
    if (status.step > 0) progress.say(fmt::format("resuming from step {}", status.step));
  };
  const auto after_step = [&](const TrainingStatus& status) {
    const double fraction =
        static_cast<double>(status.row) / static_cast<double>(data.train.size());
    progress.show(
        fmt::format("epoch {}/{}", status.epoch + 1, options.epochs), fraction,
        fmt::format("loss {:.4f}  {:.0f} samples/s", status.loss, status.rows_per_second));
    if (stop != 0) training->request_stop();
  };
  const auto after_epoch = [&](const TrainingStatus& status) {
    progress.say(
        fmt::format("epoch {}/{}  test loss {:.4f}  test accuracy {:.4f}  {:.0f} samples/s",
                    status.epoch, options.epochs, status.metrics.at(test_loss),
                    status.metrics.at(test_accuracy), status.rows_per_second));
  };

  const Graph graph({.seed = job.seed});
  const Pipeline batches =
      Pipeline::rows(data.train).shuffle(data.train.size(), job.seed).batch(job.batch).prefetch(4);
  try {
    const Classifier classifier(graph, job.model, data.features, std::ssize(data.class_names),
                                scaling_for(data));
    training.emplace(runtime, graph, objective_of(graph, classifier), batches,
                     TrainingOptions{.epochs = options.epochs,
                                     .workers = job.workers,
                                     .async = options.async,
                                     .device = options.device,
                                     .validation = Pipeline::rows(data.test).batch(test_batch),
                                     .logdir = options.logdir,
                                     .checkpoint_every = options.checkpoint_every,
                                     .metadata = job.metadata(),
                                     .on_start = on_start,
                                     .after_step = after_step,
                                     .after_epoch = after_epoch});
    TrainingStatus status = training->run();
    if (cluster.rank() == 0) {
      export_model(options.logdir, graph, training->session(),
                   {.inputs = {{"features", classifier.features}},
                    .outputs = {{"logits", classifier.logits}}},
                   model_metadata(data));
    }
    return status;
  } catch (const Error& error) {
    if (has_started) throw;
    refuse_to_start(error);
  }
}

}  // namespace troupe::cli
