#include "trainer.hpp"

#include <fmt/core.h>

#include <cmath>

#include <troupe/ops.hpp>

#include "classifier.hpp"
#include "data_facts.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

constexpr std::int64_t test_batch = 250;
constexpr const char* test_accuracy = "accuracy/test";
constexpr const char* test_squared_error = "squared_error/test";

struct Network {
  Objective objective;
  Signature signature;
};

Network regressor_for(const Graph& graph, const TrainSettings& settings, const Dataset& data) {
  const Regressor regressor(graph, settings.model, data.features, scaling_for(data),
                            label_scaling_for(data));
  const Graph test = graph.scope("test");
  const Value squared_error = mse_loss(cast(test.enter(regressor.predictions), f64),
                                       cast(test.enter(regressor.labels), f64));
  return {{.inputs = {regressor.features, regressor.labels},
           .loss = regressor.loss,
           .metrics = {{test_loss, regressor.loss}, {test_squared_error, squared_error}}},
          {.inputs = {{"features", regressor.features}},
           .outputs = {{"predictions", regressor.predictions}}}};
}

Network classifier_for(const Graph& graph, const TrainSettings& settings, const Dataset& data) {
  const Classifier classifier(graph, settings.model, data.features, std::ssize(data.class_names),
                              scaling_for(data));
  const Value loss = cross_entropy(graph.scope("loss").enter(classifier.logits),
                                   graph.scope("loss").enter(classifier.labels));
  const Graph test = graph.scope("test");
  const Value is_right =
      equal(argmax(test.enter(classifier.logits), -1), test.enter(classifier.labels));
  return {
      {.inputs = {classifier.features, classifier.labels},
       .loss = loss,
       .metrics = {{test_loss, loss}, {test_accuracy, mean(cast(is_right, f64))}}},
      {.inputs = {{"features", classifier.features}}, .outputs = {{"logits", classifier.logits}}}};
}

/// The first few training images side by side, for TensorBoard. It is null unless the features are
/// small grey images.
Tensor example_images(const Dataset& data) {
  const auto& [dtype, row] = data.features;
  if (dtype != u8 || row.rank() != 2 || std::max(row[0], row[1]) > 512) return {};
  const std::int64_t count = std::min<std::int64_t>(data.train.size(), 10);
  const Tensor images = data.train.read(0, count)[0];
  const Shape& shape = images.shape();
  return Tensor::generate<std::uint8_t>({shape[1], count * shape[2]}, [&](auto examples) {
    auto out = examples.begin();
    for (std::int64_t y = 0; y < shape[1]; ++y) {
      for (std::int64_t i = 0; i < count; ++i) {
        out = std::copy_n(&images.values<std::uint8_t>()[((i * shape[1]) + y) * shape[2]], shape[2],
                          out);
      }
    }
  });
}

}  // namespace

std::string Score::text() const {
  return name == "rmse" ? fmt::format("rmse {:.5g}", value) : fmt::format("{} {:.4f}", name, value);
}

Score score_of(const TrainingStatus& status, const Dataset& data) {
  if (data.labels == Labels::values)
    return {"rmse", std::sqrt(status.metrics.at(test_squared_error))};
  // The accuracy is a whole number of rows over all rows. Averaging the batches' means leaves a
  // rounding error, which this removes.
  const auto rows = static_cast<double>(data.test.size());
  return {"accuracy", std::round(status.metrics.at(test_accuracy) * rows) / rows};
}

TrainingStatus train_network(const Runtime& runtime, const Cluster& cluster,
                             const TrainOptions& options, const TrainSettings& settings,
                             const Dataset& data, JobRunner& runner) {
  Progress& progress = runner.progress();
  const std::string description = fmt::format(
      "{} on {}: batch {}, {}, {}, {}, seed {}", settings.model, settings.data, settings.batch,
      counted(std::max(settings.workers, cluster.size()),
              options.async ? "asynchronous worker" : "worker"),
      describe_threads(runtime, cluster, options.device), runtime.isa(), settings.seed);
  const Tensor examples = example_images(data);
  std::optional<Training> training;

  const auto on_start = [&](const TrainingStatus& status) -> Task<> {
    runner.report_start(description, status.step, status.skipped_checkpoints);
    if (cluster.rank() != 0) co_return;
    co_await training->logs().async_text("settings", description, status.step + 1);
    if (examples) co_await training->logs().async_image("examples", examples, status.step + 1);
  };
  const auto after_step = [&](const TrainingStatus& status) {
    const double fraction =
        static_cast<double>(status.row) / static_cast<double>(data.train.size());
    progress.show(
        fmt::format("epoch {}/{}", status.epoch + 1, settings.epochs), fraction,
        fmt::format("loss {:.4f}  {:.0f} samples/s", status.loss, status.rows_per_second));
    if (JobRunner::has_stop_signal()) training->request_stop();
  };
  const auto after_epoch = [&](const TrainingStatus& status) {
    // A small table gets many epochs by default, so only about ten of them are reported.
    const std::int64_t every = options.epochs ? 1 : (settings.epochs + 9) / 10;
    if (status.epoch % every != 0 && status.epoch != settings.epochs) return;
    progress.say(fmt::format("epoch {}/{}  test loss {:.4f}  test {}  {:.0f} samples/s",
                             status.epoch, settings.epochs, status.metrics.at(test_loss),
                             score_of(status, data).text(), status.rows_per_second));
  };

  const Graph graph({.seed = settings.seed});
  const Pipeline batches = Pipeline::rows(data.train)
                               .shuffle(data.train.size(), settings.seed)
                               .batch(settings.batch)
                               .prefetch(4);
  TrainingStatus result;
  runner.run([&] {
    const Network network = data.labels == Labels::values ? regressor_for(graph, settings, data)
                                                          : classifier_for(graph, settings, data);
    training.emplace(runtime, graph, network.objective, batches,
                     TrainingOptions{.epochs = settings.epochs,
                                     .workers = settings.workers,
                                     .async = options.async,
                                     .device = options.device,
                                     .validation = Pipeline::rows(data.test).batch(test_batch),
                                     .logdir = runner.directory().path(),
                                     .checkpoint_every = options.checkpoint_every,
                                     .metadata = settings.metadata(),
                                     .resume_from = runner.directory().take_checkpoint(),
                                     .on_start = on_start,
                                     .after_step = after_step,
                                     .after_epoch = after_epoch});
    result = training->run();
    runner.directory().export_model(graph, training->session(), network.signature,
                                    model_metadata(data));
  });
  return result;
}

}  // namespace troupe::cli
